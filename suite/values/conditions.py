"""Settings that are safe only if something holds that we cannot see. They are measured, but not recommended."""

THREADS = "threads"
PERSISTENT = "persistent_workers"
WRITES = "writes"

CONDITIONS = {
    PERSISTENT: "your Dataset does not change between epochs: workers that persist would not see it",
    THREADS: "your code may be called from several threads at once, which its randomness kept us from checking. "
    "Its draws then depend on their timing",
    WRITES: "the script may write files and reach its experiment trackers while it is tuned",
}
