fn main() -> std::process::ExitCode {
    trimtab::run()
}
