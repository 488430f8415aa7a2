"""A decoder for the commonest JPEGs, which gives exactly the pixels of libjpeg-turbo and decodes only a box of them."""
