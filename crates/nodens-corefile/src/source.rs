//! A Corefile with the files that it names. Only files in or beneath its own folder are ever read.

use std::collections::HashMap;
use std::hash::Hash as _;
use std::hash::Hasher as _;
use std::rc::Rc;
use std::sync::Arc;

use nodens_wire::Name;
use siphasher::sip::SipHasher13;

use crate::caddyfile::{self, Directive, Fault, Line, has_variable, printable};

/// Where CoreDNS's pods have the Corefile.
const HOME: &str = "/etc/coredns";
/// Of blocks and imports together. Imports that form a cycle end here.
const MAX_DEPTH: usize = 16;
/// Twice what a ConfigMap can hold.
const MAX_BYTES: usize = 2 << 20;
const MAX_DIRECTIVES: usize = 100_000;
const MAX_FILES: usize = 500;

/// The Corefile's folder. Paths start there, and never leave it.
pub trait Files {
    /// Its own path, by which the Corefile may name it.
    fn folder(&self) -> &str;
    /// `None` if that cannot be read, for whatever reason.
    fn read(&mut self, path: &str) -> Option<String>;
    fn list(&mut self, folder: &str) -> Option<Vec<String>>;
}

/// A Corefile whose imports have been put in their places. An `import` that is left could not be read.
#[derive(Debug)]
pub struct Source {
    pub(crate) blocks: Vec<Directive>,
    /// By their paths as they are written. `None` for one that could not be read.
    pub(crate) hosts_files: HashMap<String, Option<String>>,
    /// It stands for all the text, and is the same wherever that is read.
    pub digest: u64,
}

impl Source {
    pub fn read(text: &str, files: &mut dyn Files) -> Result<Self, Fault> {
        let mut reader = Reader {
            files,
            snippets: HashMap::new(),
            hosts_files: HashMap::new(),
            hasher: SipHasher13::new(),
            spent: Spent::default(),
        };
        let start = Line {
            number: 1,
            ..Line::default()
        };
        reader.count(text, &start)?;
        let mut blocks = Vec::new();
        reader.expand(&caddyfile::parse(text, None)?, 0, true, &mut blocks)?;
        let is_stray = |block: &&Directive| !block.has_block && block.name() != "import";
        if blocks.iter().all(|block| is_stray(&block)) {
            let cause = "this is no Corefile: it has no server block";
            return Err(Fault::at(&start, cause));
        } else if let Some(stray) = blocks.iter().find(is_stray) {
            let cause = "this stands outside any server block";
            return Err(Fault::at(&stray.line, cause));
        }
        Ok(Self {
            blocks,
            hosts_files: reader.hosts_files,
            digest: reader.hasher.finish(),
        })
    }

    /// In place of a Corefile that cannot be read: the usual one. If `doubt` says why, it also has
    /// a directive that nobody knows.
    pub fn stand_in(domain: &Name, doubt: Option<&str>) -> Self {
        let reverse = "in-addr.arpa ip6.arpa";
        let text = format!(
            ". {{\n kubernetes {domain} {reverse} {{\n pods insecure\n fallthrough {reverse}\n }}\n forward . /etc/resolv.conf\n }}"
        );
        let mut blocks = caddyfile::parse(&text, None).expect("it is well formed");
        blocks.extend(doubt.map(|why| Directive {
            line: Line {
                text: printable(why.chars()),
                ..Line::default()
            },
            ..Directive::default()
        }));
        Self {
            blocks,
            hosts_files: HashMap::new(),
            digest: 0,
        }
    }
}

/// A short Corefile can import a great deal, so each import counts anew.
#[derive(Default)]
struct Spent {
    text: usize,
    words: usize,
    directives: usize,
    files: usize,
}

impl Spent {
    fn check(&self, line: &Line) -> Result<(), Fault> {
        let limit = if self.text.max(self.words) > MAX_BYTES {
            format!("{} MiB", MAX_BYTES >> 20)
        } else if self.directives > MAX_DIRECTIVES {
            format!("{MAX_DIRECTIVES} directives")
        } else if self.files > MAX_FILES {
            format!("{MAX_FILES} files")
        } else {
            return Ok(());
        };
        let cause = format!("with its files, the Corefile is over the limit of {limit}");
        Err(Fault::at(line, cause))
    }
}

struct Reader<'a> {
    files: &'a mut dyn Files,
    snippets: HashMap<String, Rc<[Directive]>>,
    hosts_files: HashMap<String, Option<String>>,
    hasher: SipHasher13,
    spent: Spent,
}

impl Reader<'_> {
    fn count(&mut self, text: &str, line: &Line) -> Result<(), Fault> {
        text.hash(&mut self.hasher);
        self.spent.text += text.len();
        self.spent.files += 1;
        self.spent.check(line)
    }

    fn read(&mut self, path: &str, line: &Line) -> Result<Option<String>, Fault> {
        let text = self.files.read(path);
        self.count(text.as_deref().unwrap_or_default(), line)?;
        Ok(text)
    }

    /// `is_top` holds outside any block.
    fn expand(
        &mut self,
        directives: &[Directive],
        depth: usize,
        is_top: bool,
        into: &mut Vec<Directive>,
    ) -> Result<(), Fault> {
        for directive in directives {
            let line = &directive.line;
            if depth > MAX_DEPTH {
                let cause = "imports form a cycle, or are nested too deep";
                return Err(Fault::at(line, cause));
            }
            let lengths = directive.words.iter().map(|word| word.len() + 1);
            self.spent.words += lengths.sum::<usize>();
            self.spent.directives += 1;
            self.spent.check(line)?;

            let name = directive.name();
            let snippet = (name.strip_prefix('(')).and_then(|rest| rest.strip_suffix(')'));
            if let Some(snippet) = snippet.filter(|_| is_top) {
                let body = directive.block.as_slice().into();
                self.snippets.insert(snippet.to_owned(), body);
            } else if name == "import"
                && let Some(bodies) = self.imported(directive)?
            {
                for body in bodies {
                    self.expand(&body, depth + 1, is_top, into)?;
                }
            } else {
                if let ("hosts", Some(path)) = (&*name, directive.words.get(1)) {
                    self.read_hosts_file(path, line)?;
                }
                let mut block = Vec::new();
                self.expand(&directive.block, depth + 1, false, &mut block)?;
                into.push(Directive {
                    line: line.clone(),
                    words: directive.words.clone(),
                    has_block: directive.has_block,
                    block,
                });
            }
        }
        Ok(())
    }

    fn read_hosts_file(&mut self, path: &str, line: &Line) -> Result<(), Fault> {
        let text = match (self.hosts_files.remove(path), self.locate(path, "")) {
            // Each block that names it makes a table of its own.
            (Some(text), _) => {
                self.count(text.as_deref().unwrap_or_default(), line)?;
                text
            }
            (None, Some(beside)) => self.read(&beside, line)?,
            (None, None) => None,
        };
        self.hosts_files.insert(path.to_owned(), text);
        Ok(())
    }

    /// The snippet or the files that an `import` stands for. `None` if they cannot be known.
    fn imported(&mut self, import: &Directive) -> Result<Option<Vec<Rc<[Directive]>>>, Fault> {
        let [target] = import.arguments()[..] else {
            return Ok(None);
        };
        if let Some(body) = self.snippets.get(&target.to_ascii_lowercase()) {
            return Ok(Some(vec![Rc::clone(body)]));
        }
        self.count("", &import.line)?;
        let Some(paths) = self.matching(target, import.line.file.as_deref()) else {
            return Ok(None);
        };
        let mut bodies = Vec::new();
        for path in paths {
            let Some(text) = self.read(&path, &import.line)? else {
                return Ok(None);
            };
            let file: Arc<str> = printable(path.chars());
            bodies.push(caddyfile::parse(&text, Some(&file))?.into());
        }
        Ok(Some(bodies))
    }

    /// Of patterns, only one `*` in the file's name is understood.
    fn matching(&mut self, target: &str, importing: Option<&str>) -> Option<Vec<String>> {
        let own_folder = importing.and_then(|path| path.rsplit_once('/'));
        let path = self.locate(target, own_folder.unwrap_or_default().0)?;
        let is_plain = |text: &str| !text.contains(['*', '?', '[']);
        if is_plain(&path) {
            return Some(vec![path]);
        }
        let (folder, pattern) = path.rsplit_once('/').unwrap_or(("", &path));
        let (start, end) = pattern.split_once('*')?;
        if ![folder, start, end].into_iter().all(is_plain) {
            return None;
        }
        let mut names = self.files.list(folder)?;
        // The kubelet keeps its own folders, such as `..data`, beside a ConfigMap's keys.
        names.retain(|name| {
            let rest = name.strip_prefix(start);
            rest.is_some_and(|rest| rest.ends_with(end)) && !name.starts_with("..")
        });
        names.sort();
        let path = |name| format!("{folder}/{name}").trim_start_matches('/').into();
        Some(names.iter().map(path).collect())
    }

    /// The path from the Corefile's folder, if it stays within that. A relative one starts at `folder`.
    fn locate(&self, path: &str, folder: &str) -> Option<String> {
        let path = if path.starts_with('/') {
            let mut homes = [self.files.folder(), HOME].into_iter();
            let within = |home: &str| path.strip_prefix(home)?.strip_prefix('/');
            homes.find_map(|home| within(home).filter(|_| !home.is_empty()))?
        } else {
            &format!("{folder}/{path}")
        };
        let mut parts = Vec::new();
        for part in path.split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()?),
                // Windows would take the first two for a path of their own.
                _ if part.contains(['\\', ':']) || has_variable(part) => return None,
                _ => parts.push(part),
            }
        }
        Some(parts.join("/"))
    }
}
