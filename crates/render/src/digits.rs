//! Numbers in fixed widths. Every line has several, and `write!` would be most of the work.
//!
//! The usual ones are put together in a register, a digit to a byte with the last one lowest. So
//! their length costs no branch, and their copy no call of the C library.

const EACH_BYTE: u64 = u64::MAX / 255;
const EIGHT_DIGITS: u64 = 100_000_000;

/// Appends eight digits from 0 to 15, without their leading zeros, in at least `width` columns.
#[inline(always)]
fn put_digits(out: &mut Vec<u8>, digits: u64, width: usize, fill: u8) {
    let letters = (digits + 6 * EACH_BYTE) >> 4 & EACH_BYTE;
    let text = digits + u64::from(b'0') * EACH_BYTE + u64::from(b'a' - b'9' - 1) * letters;
    let leading_zeros = (digits | 1).leading_zeros() as usize / 8;
    let used = u64::MAX >> (8 * leading_zeros);
    let text = text & used | (u64::from(fill) * EACH_BYTE) & !used;
    pad(out, width.saturating_sub(8), fill);
    let dropped = leading_zeros.min(8usize.saturating_sub(width));
    out.extend_from_slice(&(text << (8 * dropped)).to_be_bytes());
    out.truncate(out.len() - dropped);
}

/// The decimal digits of a number below [`EIGHT_DIGITS`].
#[inline(always)]
fn digits_of(number: u64) -> u64 {
    // Each step divides all of its parts at once, by multiplying with the reciprocal.
    let fours = (number / 10_000) << 32 | (number % 10_000);
    let upper = (fours * 10_486) >> 20 & 0x7f_0000_007f;
    let twos = upper << 16 | (fours - upper * 100);
    let upper = (twos * 103) >> 10 & 0x000f_000f_000f_000f;
    upper << 8 | (twos - upper * 10)
}

/// Appends `count` times `fill`.
#[inline(always)]
pub(crate) fn pad(out: &mut Vec<u8>, count: usize, fill: u8) {
    let end = out.len() + count;
    while out.len() < end {
        out.extend_from_slice(&[fill; 32]);
    }
    out.truncate(end);
}

/// Appends `text` with as many `fill` before it as make it `width` long.
#[inline]
pub(crate) fn right_aligned(out: &mut Vec<u8>, text: &[u8], width: usize, fill: u8) {
    pad(out, width.saturating_sub(text.len()), fill);
    out.extend_from_slice(text);
}

/// Appends `text` with as many spaces after it as make it `width` long.
#[inline]
pub(crate) fn left_aligned(out: &mut Vec<u8>, text: &[u8], width: usize) {
    out.extend_from_slice(text);
    pad(out, width.saturating_sub(text.len()), b' ');
}

#[inline(always)]
pub(crate) fn decimal(
    out: &mut Vec<u8>,
    value: impl itoa::Integer + TryInto<u64>,
    width: usize,
    fill: u8,
) {
    match value.try_into() {
        Ok(small @ ..EIGHT_DIGITS) => put_digits(out, digits_of(small), width, fill),
        _ => any_decimal(out, value, width, fill),
    }
}

#[inline(never)]
fn any_decimal(out: &mut Vec<u8>, value: impl itoa::Integer, width: usize, fill: u8) {
    right_aligned(out, itoa::Buffer::new().format(value).as_bytes(), width, fill);
}

#[inline]
pub(crate) fn hex(out: &mut Vec<u8>, value: u64, width: usize) {
    let spread = |half: u64| {
        let fours = (half << 16 | half) & 0xffff_0000_ffff;
        let twos = (fours << 8 | fours) & 0x00ff_00ff_00ff_00ff;
        (twos << 4 | twos) & 0x0f0f_0f0f_0f0f_0f0f
    };
    match value >> 32 {
        0 => put_digits(out, spread(value), width, b' '),
        upper => {
            put_digits(out, spread(upper), width.saturating_sub(8), b' ');
            put_digits(out, spread(value & 0xffff_ffff), 8, b'0');
        }
    }
}

/// Appends `value / 10^decimals`, with `width` columns before the point.
///
/// Once it is inlined every divisor is a constant.
#[inline(always)]
pub(crate) fn fixed_point(out: &mut Vec<u8>, value: u64, decimals: u32, width: usize) {
    let (width, unit) = (width.max(1), 10u64.pow(decimals));
    if value / unit >= 10u64.pow(width as u32) {
        any_decimal(out, value / unit, 0, b' ');
        out.push(b'.');
        return any_decimal(out, value % unit, decimals as usize, b'0');
    }
    // Most are short, and cheaper to write a digit at a time.
    let (start, mut rest) = (out.len(), value);
    pad(out, width + 1 + decimals as usize, b' ');
    let (whole, fraction) = out[start..].split_at_mut(width);
    let mut write = |digit: &mut u8| {
        (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
        rest > 0
    };
    fraction[0] = b'.';
    fraction[1..].iter_mut().rev().for_each(|digit| _ = write(digit));
    whole.iter_mut().rev().all(write);
}

#[cfg(test)]
mod tests {
    use super::{decimal, fixed_point, hex};

    #[test]
    fn numbers_are_as_format_has_them_and_widen_their_columns() {
        let edges = (0..20).map(|power| 10u64.pow(power)).chain((0..64).map(|power| 1 << power));
        let mixed =
            (1..3000).map(|seed: u64| seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (seed % 64));
        for value in edges.flat_map(|edge| [edge - 1, edge]).chain(mixed).chain([u64::MAX]) {
            for width in [0, 1, 5, 8, 9, 16, 50] {
                let (mut out, signed, before) = (Vec::new(), value as i32, width.min(9));
                fixed_point(&mut out, value, 3, before);
                decimal(&mut out, value, width, b'0');
                decimal(&mut out, signed, width, b' ');
                hex(&mut out, value, width);
                let (whole, fraction) = (value / 1000, value % 1000);
                let expected = format!(
                    "{whole:before$}.{fraction:03}{value:0width$}{signed:width$}{value:width$x}"
                );
                assert_eq!(String::from_utf8_lossy(&out), expected);
            }
        }
    }
}
