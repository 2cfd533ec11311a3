"""Infers each image's label and split from label files, directories and file names.

`layout.infer_layout` is the entry point. `readers` turn a label file into rows, and `interpreter`
gives the rows their meaning, whatever the file's format.
"""
