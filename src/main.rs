fn main() -> std::process::ExitCode {
    pod_checkpointer::run()
}
