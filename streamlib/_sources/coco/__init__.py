"""Images with annotations in COCO's JSON."""
