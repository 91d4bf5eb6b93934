"""Finding the crosses and target statistics that help on validation rows."""
