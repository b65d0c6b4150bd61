"""`taskqueues demo`. Every line that it prints is read back from what happened."""
