use std::ffi::c_int;

extern "C" {
    fn scale(x: c_int) -> c_int;
}

fn main() {
    println!("{}", unsafe { scale(10) });
}
