//! The two functions that libFuzzer calls. `run` compiles this apart from the crate, which forbids unsafe code.
#![no_main]

use std::sync::OnceLock;
use std::{env, panic, process, slice};

use podspan::fuzz::{self, Target};

static TARGET: OnceLock<&Target> = OnceLock::new();

#[unsafe(no_mangle)]
extern "C" fn LLVMFuzzerInitialize(_count: *const i32, _arguments: *const *const *const u8) -> i32 {
    if let Some(folder) = env::var_os("FUZZ_WRITE_SEEDS") {
        fuzz::write_seeds(folder.as_ref());
        process::exit(0);
    }
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET names a target");
    TARGET.get_or_init(|| fuzz::targets().find(|target| target.name == name).expect("there is such a target"));
    // A runtime would catch the panic of a task, and libFuzzer notices only a signal.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
    0
}

#[unsafe(no_mangle)]
extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    // SAFETY: libFuzzer lends `size` bytes for the length of the call, and never a null pointer.
    let input = unsafe { slice::from_raw_parts(data, size) };
    (TARGET.get().expect("libFuzzer initializes first").run)(input);
    0
}
