//! The syntax of a Corefile: lines of words, each of which may open a block.

/// Server blocks, plugins and their options need three.
const MAX_DEPTH: usize = 8;

#[derive(Default)]
pub(super) struct Directive {
    pub line: usize,
    pub words: Vec<String>,
    pub block: Vec<Directive>,
}

impl Directive {
    /// The first word, in lower case, and the others.
    pub(super) fn split(&self) -> (String, Vec<&str>) {
        let mut words = self.words.iter().map(String::as_str);
        (
            words.next().unwrap_or_default().to_ascii_lowercase(),
            words.collect(),
        )
    }
}

/// A fault comes with its line.
pub(super) fn parse(text: &str) -> Result<Vec<Directive>, (usize, String)> {
    let mut open = vec![Directive::default()];
    let mut current = Directive::default();
    let finish = |current: &mut Directive, open: &mut Vec<Directive>| {
        if let Some(parent) = open.last_mut().filter(|_| !current.words.is_empty()) {
            parent.block.push(std::mem::take(current));
        }
    };
    // Old Macs end a line with CR alone.
    for (source, line) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        for word in words(source) {
            match word.as_str() {
                "{" if open.len() > MAX_DEPTH => {
                    return Err((line, "blocks are nested too deep".to_owned()));
                }
                "{" => open.push(Directive {
                    line,
                    ..std::mem::take(&mut current)
                }),
                "}" => {
                    finish(&mut current, &mut open);
                    current = open
                        .pop()
                        .filter(|_| !open.is_empty())
                        .ok_or((line, "this } closes nothing".to_owned()))?;
                    finish(&mut current, &mut open);
                }
                _ => {
                    current.line = line;
                    current.words.push(word);
                }
            }
        }
        // A server's zones may go on after a comma.
        if !current.words.last().is_some_and(|word| word.ends_with(',')) {
            finish(&mut current, &mut open);
        }
    }
    match &mut open[..] {
        [top] if top.block.iter().any(|server| !server.block.is_empty()) => {
            Ok(std::mem::take(&mut top.block))
        }
        [_] | [] => Err((1, "this is no Corefile: it has no server block".to_owned())),
        [.., last] => Err((last.line, "this block is never closed".to_owned())),
    }
}

fn words(line: &str) -> Vec<String> {
    let mut words = Vec::new();
    for (part, quoted) in line.split('"').zip([false, true].into_iter().cycle()) {
        if quoted {
            words.push(part.to_owned());
            continue;
        }
        let (code, comment) = part
            .split_once('#')
            .map_or((part, false), |(code, _)| (code, true));
        words.extend(code.split_whitespace().map(str::to_owned));
        if comment {
            break;
        }
    }
    words
}
