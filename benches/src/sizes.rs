//! Lists of byte counts, as people write and read them.

use std::str::FromStr;

/// MPI's counts are `int`s.
const LARGEST: usize = 1 << 30;
const UNITS: [(char, usize); 3] = [('G', 1 << 30), ('M', 1 << 20), ('K', 1 << 10)];

/// Sizes in rising order, each once.
#[derive(Clone, Debug)]
pub struct Sizes(pub Vec<usize>);

impl FromStr for Sizes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut sizes = text.split(',').map(item).collect::<Result<Vec<_>, _>>()?.concat();
        sizes.sort_unstable();
        sizes.dedup();
        Ok(Self(sizes))
    }
}

fn item(text: &str) -> Result<Vec<usize>, String> {
    let Some((first, rest)) = text.split_once("..") else { return Ok(vec![size(text)?]) };
    let (last, steps) = rest.split_once('/').unwrap_or((rest, "1"));
    let (first, last) = (size(first)?, size(last)?);
    let steps = steps.parse::<u8>().ok().filter(|steps| (1..=64).contains(steps));
    let steps = steps.ok_or_else(|| format!("the steps of {text:?} are not a number from 1 to 64"))?;
    if first > last {
        return Err(format!("the range {text:?} runs backwards"));
    }
    let nth = |step| (first as f64 * (f64::from(step) / f64::from(steps)).exp2()).round() as usize;
    Ok((0u32..).map(nth).take_while(|&size| size < last).chain([last]).collect())
}

fn size(text: &str) -> Result<usize, String> {
    let upper = text.trim().to_ascii_uppercase();
    let with_unit = UNITS.iter().find_map(|&(letter, unit)| Some((upper.strip_suffix(letter)?, unit)));
    let (digits, unit) = with_unit.unwrap_or((&upper, 1));
    let bytes = digits.parse::<usize>().ok().and_then(|count| count.checked_mul(unit));
    bytes.filter(|bytes| (1..=LARGEST).contains(bytes)).ok_or_else(|| format!("{text:?} is not a size from 1 to 1G"))
}

/// The shortest exact spelling.
pub fn show(bytes: usize) -> String {
    let unit = UNITS.iter().find(|unit| bytes != 0 && bytes.is_multiple_of(unit.1));
    unit.map_or_else(|| bytes.to_string(), |(letter, unit)| format!("{}{letter}", bytes / unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_ranges_expand() {
        let sizes = |text: &str| text.parse::<Sizes>().unwrap().0;
        assert_eq!(sizes("1m,8,4K,8"), [8, 4096, 1 << 20]);
        assert_eq!(sizes("3..20"), [3, 6, 12, 20]);
        assert_eq!(sizes("1K..4K/2"), [1024, 1448, 2048, 2896, 4096]);
        assert_eq!([0, 1025, 2048, 64 << 20].map(show), ["0", "1025", "2K", "64M"]);
    }
}
