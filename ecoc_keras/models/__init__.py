"""Networks that output codeword logits, and the classifier that decodes them."""
