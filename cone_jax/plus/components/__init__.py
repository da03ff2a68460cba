"""The members of the ensemble. Each implements `base.Component`."""
