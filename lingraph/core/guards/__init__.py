"""Guards: they tell when something that a function took from outside has changed since it was compiled."""
