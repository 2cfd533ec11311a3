"""Turns off the usage reporting of every library that the product loads."""

import os
import sys

# Each library reads its variable when it is imported or started.
TELEMETRY_OPT_OUTS = {
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",  # TensorFlow and JAX
    "HF_HUB_DISABLE_TELEMETRY": "1",  # huggingface_hub and hf_xet
    "OPENVINO_TELEMETRY_OPTOUT": "1",  # OpenVINO
    "ORT_DISABLE_TELEMETRY": "1",  # ONNX Runtime
    "RAY_USAGE_STATS_ENABLED": "0",
}


def disable_telemetry() -> None:
    """Call before importing one of those libraries. Child processes inherit the variables."""
    os.environ.update(TELEMETRY_OPT_OUTS)
    # A user's script may have imported the hub client before this call.
    if hub_constants := sys.modules.get("huggingface_hub.constants"):
        vars(hub_constants)["HF_HUB_DISABLE_TELEMETRY"] = True
