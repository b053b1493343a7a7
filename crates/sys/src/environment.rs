//! What plumb inherits, or asks the C library for: descriptors, users and the locale.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;

use crate::Account;

/// A copy of a descriptor that the user named by its number.
pub fn inherited_file(number: i32) -> io::Result<File> {
    // SAFETY: a number that is not an open descriptor only makes the call fail.
    let copy = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) };
    crate::check(copy)?;
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    Ok(unsafe { File::from_raw_fd(copy) })
}

pub fn user_id(name: &str) -> Option<u32> {
    account(name).map(|account| account.user)
}

pub fn account(name: &str) -> Option<Account> {
    const MAX_GROUPS: usize = 65536;
    let (name, mut strings) = (CString::new(name).ok()?, vec![0; 1 << 16]);
    let (mut groups, mut count) = (vec![0; MAX_GROUPS], MAX_GROUPS as i32);
    // SAFETY: all zeros is a valid `passwd`, and the calls are told the sizes of `strings` and `groups`.
    unsafe {
        let (mut entry, mut found) = (std::mem::zeroed::<libc::passwd>(), std::ptr::null_mut());
        libc::getpwnam_r(
            name.as_ptr(),
            &mut entry,
            strings.as_mut_ptr(),
            strings.len(),
            &mut found,
        );
        found.as_ref()?;
        libc::getgrouplist(name.as_ptr(), entry.pw_gid, groups.as_mut_ptr(), &mut count);
        groups.truncate(count as usize);
        Some(Account { user: entry.pw_uid, group: entry.pw_gid, groups })
    }
}

pub fn user_name(id: u32) -> Option<Vec<u8>> {
    let mut strings = vec![0; 1 << 16];
    // SAFETY: all zeros is a valid `passwd`, and the call is told the size of `strings`, where the
    // name is until it has been copied.
    unsafe {
        let (mut entry, mut found) = (std::mem::zeroed::<libc::passwd>(), std::ptr::null_mut());
        libc::getpwuid_r(id, &mut entry, strings.as_mut_ptr(), strings.len(), &mut found);
        Some(CStr::from_ptr(found.as_ref()?.pw_name).to_bytes().to_vec())
    }
}

/// How many sessions are logged in.
pub fn login_count() -> usize {
    static ONE_READER: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _reader = ONE_READER.lock();
    // SAFETY: the lock keeps other threads from the library's one entry, which is read before the next call.
    unsafe {
        libc::setutxent();
        let kinds = std::iter::from_fn(|| Some(libc::getutxent().as_ref()?.ut_type));
        let count = kinds.filter(|kind| *kind == libc::USER_PROCESS).count();
        libc::endutxent();
        count
    }
}

/// What the user's locale puts between thousands, and before a fraction.
pub fn number_separators() -> Option<(String, String)> {
    // SAFETY: the locale is checked, and its strings are copied before it is freed.
    unsafe {
        let locale = libc::newlocale(libc::LC_NUMERIC_MASK, c"".as_ptr(), std::ptr::null_mut());
        if locale.is_null() {
            return None;
        }
        let item =
            |item| CStr::from_ptr(libc::nl_langinfo_l(item, locale)).to_string_lossy().into_owned();
        let separators = (item(libc::THOUSEP), item(libc::RADIXCHAR));
        libc::freelocale(locale);
        Some(separators)
    }
}

/// The words for a signal, such as `Terminated`.
pub fn describe_signal(signal: i32) -> String {
    // SAFETY: it returns a string for any number, which is copied before this thread calls again.
    unsafe { CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy().into_owned()
}
