//! Patches a copy of upstream in OUT_DIR, and builds it with CMake.

use std::{env, fs, path::PathBuf, process::Command};

const REGISTRY: &str = "patches/scale";
const PYZ: &str = "cmake/patchkit.pyz";

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let (patched, inputs, build) = (out.join("scale"), out.join("inputs"), out.join("build"));

    let python = if cfg!(windows) { "python" } else { "python3" };
    let notes = run(Command::new(env::var_os("PATCHKIT_PYTHON").unwrap_or(python.into()))
        .env("PATCHKIT_FALLBACK_CACHE", out.join("cache")) // a sandbox has no home to write to
        .args(["-I", "-S", PYZ, "--registry", REGISTRY, "apply", "--into"])
        .arg(&patched)
        .arg("--list-inputs")
        .arg(&inputs));
    // Cargo hides a build script's output, and a parked patch must not go unseen.
    for warning in notes.lines().filter_map(|line| line.strip_prefix("warning: ")) {
        println!("cargo:warning=patchkit: {warning}");
    }
    // The folder stands for patches that are added or deleted.
    for path in fs::read_to_string(inputs).unwrap().lines().chain([REGISTRY, PYZ]) {
        println!("cargo:rerun-if-changed={path}");
    }
    println!("cargo:rerun-if-env-changed=PATCHKIT_PYTHON");

    run(Command::new("cmake")
        .arg("-DCMAKE_BUILD_TYPE=Release")
        .arg("-DCMAKE_POSITION_INDEPENDENT_CODE=ON")
        .arg(format!("-DCMAKE_ARCHIVE_OUTPUT_DIRECTORY_RELEASE={}", out.display()))
        .arg("-S")
        .arg(&patched)
        .arg("-B")
        .arg(&build));
    run(Command::new("cmake").arg("--build").arg(&build).args(["--config", "Release"]));
    println!("cargo:rustc-link-search=native={}", out.display());
    println!("cargo:rustc-link-lib=static=scale");
}

/// Gives what the command wrote to stderr. If it fails, so does the build.
fn run(command: &mut Command) -> String {
    let done = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let errors = String::from_utf8_lossy(&done.stderr).into_owned();
    assert!(done.status.success(), "{}{errors}", String::from_utf8_lossy(&done.stdout));
    errors
}
