"""MindSpore's MindRecord format. docs/formats/mindrecord.md gives its layout.

It lies this low because `Dataset.save` writes it. Its modules load msgspec and sqlite3, so they are imported on use.
"""
