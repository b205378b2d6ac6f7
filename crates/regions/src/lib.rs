//! Names regions of a program for whyslow, and pauses its recording. `include/whyslow.h` is the same for C and C++.
//!
//! ```
//! whyslow_regions::pause();
//! let table: Vec<u64> = (0..1000).collect();
//! whyslow_regions::resume();
//! for key in [3, 500] {
//!     let _region = whyslow_regions::region("lookup");
//!     assert!(table.contains(&key));
//! }
//! ```
//!
//! Without whyslow a marker tests one variable. Under it, the first marker loads the code that does the work.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::OnceLock;

/// What whyslow keeps between the two ends of an instance. The first word is 0 if it keeps nothing.
type State = [u64; 12];

#[repr(C)]
struct Markers {
    begin: extern "C" fn(&mut State, *const u8, usize),
    end: extern "C" fn(&State),
    set_paused: extern "C" fn(c_int),
}

/// One pass through a region, which ends when this is dropped.
///
/// A region is a stretch of one thread's time, so it should not be held across an `await`.
#[must_use = "the region ends when this is dropped: write `let _region = …`"]
pub struct Region {
    open: Option<(&'static Markers, State)>,
    stays_on_its_thread: PhantomData<*const ()>,
}

/// Begins a pass through the region of that name. Regions may nest and overlap.
#[inline]
pub fn region(name: &str) -> Region {
    let begin = |markers: &'static Markers| {
        let mut state = State::default();
        (markers.begin)(&mut state, name.as_ptr(), name.len());
        (state[0] != 0).then_some((markers, state))
    };
    Region { open: markers().and_then(begin), stays_on_its_thread: PhantomData }
}

impl Drop for Region {
    #[inline]
    fn drop(&mut self) {
        if let Some((markers, state)) = &self.open {
            (markers.end)(state);
        }
    }
}

/// Leaves all that every thread and process does out of the report, until [`resume`]. Pauses do not nest.
#[inline]
pub fn pause() {
    markers().inspect(|markers| (markers.set_paused)(1));
}

/// Ends a [`pause`].
#[inline]
pub fn resume() {
    markers().inspect(|markers| (markers.set_paused)(0));
}

#[inline]
fn markers() -> Option<&'static Markers> {
    static MARKERS: OnceLock<Option<&Markers>> = OnceLock::new();
    *MARKERS.get_or_init(load)
}

#[cfg(all(target_os = "linux", not(target_feature = "crt-static"), not(miri)))]
fn load() -> Option<&'static Markers> {
    use std::ffi::{CString, c_char, c_ulong, c_void};
    use std::os::unix::ffi::OsStringExt;
    use std::os::unix::fs::MetadataExt;

    type Attach = unsafe extern "C" fn(*const c_char) -> Option<&'static Markers>;
    const AT_SECURE: c_ulong = 23;
    const RTLD_NOW: c_int = 2;
    unsafe extern "C" {
        safe fn getauxval(kind: c_ulong) -> c_ulong;
        safe fn geteuid() -> u32;
        fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
        fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    }

    let path = std::env::var_os("WHYSLOW_MARKERS").filter(|_| getauxval(AT_SECURE) == 0)?;
    // The path is under /proc/PID, and that id may since have gone to somebody else's process, which could
    // then show us any file.
    std::fs::metadata(std::path::Path::new(&path).parent()?)
        .ok()
        .filter(|folder| folder.uid() == geteuid())?;
    std::fs::metadata(&path).ok().filter(|file| file.is_file() && file.uid() == geteuid())?;
    let path = CString::new(path.into_vec()).ok()?;
    // SAFETY: the strings end in zeros. The library is our own user's, is never unloaded, and gives that name only
    // to a function of this type.
    unsafe {
        let library = std::ptr::NonNull::new(dlopen(path.as_ptr(), RTLD_NOW))?;
        let symbol = dlsym(library.as_ptr(), c"whyslow_markers_1".as_ptr());
        std::mem::transmute::<*mut c_void, Option<Attach>>(symbol)?(path.as_ptr())
    }
}

#[cfg(not(all(target_os = "linux", not(target_feature = "crt-static"), not(miri))))]
fn load() -> Option<&'static Markers> {
    None
}
