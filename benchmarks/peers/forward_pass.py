"""One forward pass of keras.applications.MobileNetV2 over all images at 224 pixels.

It is a reference time, and excludes the imports. Random weights take as long as pretrained ones.

    python benchmarks/peers/forward_pass.py DATA_DIRECTORY
"""

import json
import sys
import time

import keras

model = keras.applications.MobileNetV2(
    (224, 224, 3), include_top=False, weights=None, pooling="avg"
)
start_time = time.perf_counter()
images = keras.utils.image_dataset_from_directory(
    sys.argv[1], labels=None, image_size=(224, 224), shuffle=False, verbose=False
)
features = model.predict(images.map(keras.applications.mobilenet_v2.preprocess_input), verbose=0)
print(json.dumps({"total_seconds": time.perf_counter() - start_time, "image_count": len(features)}))
