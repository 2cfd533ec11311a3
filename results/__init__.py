"""What happened and how it is shown. Never imports Keras, so reading is instant."""
