"""Train medical models across hospitals, without patient data leaving any of them."""
