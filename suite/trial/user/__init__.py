"""The user's own loader in a trial: built once, sampled, and counted from outside."""
