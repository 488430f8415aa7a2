"""What every layer needs: errors, checks of arguments, settings, randomness, and the constants of stored formats."""
