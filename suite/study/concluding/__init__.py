"""From a study's trials to its result: the ranking, the causes and the warnings."""
