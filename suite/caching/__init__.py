"""`cache=true`: remembers the results of pure library calls. The user's own code always runs.

catalog     which calls are remembered, and on what each depends
readers     the calls that read through an object, such as an open image
composing   the fixed steps that open a Compose
hooks       puts a hook under each of a call's names while samples are fetched
samples     answers a hooked call from the store, or makes it and stores the result
keys        the digest of a call's inputs
results     a result as bytes, and back
recurrence  notices the calls whose inputs do not recur
store       the entries on disk, their cap and their eviction
"""
