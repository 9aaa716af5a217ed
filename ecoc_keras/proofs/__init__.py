"""The measurements that certify a model: they prove that no image within a budget is misclassified."""
