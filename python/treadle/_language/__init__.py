"""Language models: their files, their text and their export. C++ does the decoding."""
