use mimalloc::MiMalloc;
use mimalloc::sys::mi_option_purge_delay;

/// Under pod churn it keeps less freed memory than glibc's allocator does.
#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

fn main() -> std::process::ExitCode {
    // In milliseconds. After the default second, what a plan has freed would still be resident in the next poll.
    mimalloc::option_set(mi_option_purge_delay, 50);
    trimtab::run()
}
