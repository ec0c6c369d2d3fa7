//! Just enough of Rust's lexical grammar to find paths.

/// The words and punctuation of `text`, without comments and literals. `::` is one token.
pub fn tokens(text: &str) -> Vec<&str> {
    let (mut rest, mut tokens) = (text.trim_start(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let len = match comment(rest).or_else(|| string(rest)).or_else(|| character(rest)) {
            Some(skipped) => skipped,
            None => {
                let word = rest.find(|next| !is_in_word(next)).unwrap_or(rest.len());
                let len = if rest.starts_with("::") { 2 } else { word.max(first.len_utf8()) };
                tokens.push(&rest[..len]);
                len
            }
        };
        rest = rest[len..].trim_start();
    }
    tokens
}

pub fn is_word(token: &str) -> bool {
    token.starts_with(is_in_word)
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The length of the comment that `text` starts with.
fn comment(text: &str) -> Option<usize> {
    if text.starts_with("//") {
        return Some(text.find('\n').unwrap_or(text.len()));
    }
    let mut rest = text.strip_prefix("/*")?;
    while !rest.starts_with("*/") {
        rest = &rest[comment(rest).filter(|_| rest.starts_with("/*")).or(rest.chars().next().map(char::len_utf8))?..];
    }
    Some(text.len() - rest.len() + 2)
}

/// The length of the string literal that `text` starts with.
fn string(text: &str) -> Option<usize> {
    let unprefixed = text.strip_prefix(['b', 'c']).unwrap_or(text);
    if let Some(raw) = unprefixed.strip_prefix('r') {
        let hashes = raw.len() - raw.trim_start_matches('#').len();
        let (_, after) = raw[hashes..].strip_prefix('"')?.split_once(&format!("\"{}", &raw[..hashes]))?;
        return Some(text.len() - after.len());
    }
    let mut inside = unprefixed.strip_prefix('"')?.chars();
    loop {
        match inside.next()? {
            '"' => return Some(text.len() - inside.as_str().len()),
            '\\' => _ = inside.next(),
            _ => {}
        }
    }
}

/// The length of the character literal that `text` starts with. A lifetime is none.
fn character(text: &str) -> Option<usize> {
    let mut inside = text.strip_prefix('\'')?.chars();
    let after = if inside.next()? == '\\' {
        inside.next();
        inside.as_str().split_once('\'')?.1
    } else {
        inside.as_str().strip_prefix('\'')?
    };
    Some(text.len() - after.len())
}
