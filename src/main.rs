fn main() -> std::process::ExitCode {
    podspan::main()
}
