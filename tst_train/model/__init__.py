"""The backbone, in plain torch: windows, batches, encoder, structure transformer, classifiers."""
