"""What each step does. `vocabulary` lists them, with the values that they take."""
