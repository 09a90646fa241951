/// Under pod churn it keeps far less freed memory than glibc does, and it parses lists faster.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    trimtab::run()
}
