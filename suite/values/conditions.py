"""Settings that are safe only if something holds that we cannot see. They are measured, but not recommended."""

THREADS = "threads"
PERSISTENT = "persistent_workers"

CONDITIONS = {
    PERSISTENT: "your Dataset does not change between epochs: workers that persist would not see it",
    THREADS: "your code may be called from several threads at once, which its randomness kept us from checking. "
    "Its draws then depend on their timing",
}
