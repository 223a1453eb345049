"""`cache=true`: keeps the fixed part of each sample, and computes the rest afresh.

`dataset[key]` is carried out one small step at a time. A stretch of steps that draws nothing, changes nothing, and
reads only the key and parts of the Dataset is *fixed*. The variables that it leaves are stored, with a fingerprint of
each part that it read. Next time, if those parts are unchanged, the variables are restored and the stretch is skipped.

    source, lowering, program   a function as a list of steps
    parts, fingerprints         what a step reads, and whether that has changed
    chance                      whether a step drew
    frames, interpreter         carries out the steps
    stretches, keeper, lessons  records a stretch, and decides whether to keep or to replay it
    snapshots, store            the variables as bytes, in one file for the machine
    samples, survey             the ways in, for a loader and for a study
    subsets                     finds the Dataset inside a Subset
"""
