"""The three commands, with the set-up that they share."""
