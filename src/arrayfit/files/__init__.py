"""From files as people save them to columns, without a silent change of model."""
