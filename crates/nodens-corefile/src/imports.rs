//! Putting snippets and files in the place of each `import`.

use std::collections::HashMap;
use std::rc::Rc;

use super::caddyfile::{self, Directive};
use super::draft::Remarks;
use super::files::{Beside, Files};
use super::translation::Fault;

/// Of blocks and imports together. Imports that form a cycle end here.
const MAX_DEPTH: usize = 16;
/// Twice what a ConfigMap can hold.
const MAX_BYTES: usize = 2 << 20;
const MAX_DIRECTIVES: usize = 20_000;
const MAX_FILES: usize = 500;

pub(super) struct Expanded {
    pub blocks: Vec<Directive>,
    pub remarks: Remarks,
}

pub(super) fn expand(text: &str, files: &Files) -> Result<Expanded, Fault> {
    let mut importer = Importer {
        files,
        snippets: HashMap::new(),
        remarks: Remarks::default(),
        spent: Spent::default(),
    };
    importer.spent.text += text.len();
    importer.spent.check(1)?;
    let mut blocks = Vec::new();
    let top = Position {
        depth: 0,
        is_top: true,
    };
    importer.expand(&caddyfile::parse(text, None)?, top, &mut blocks)?;
    if !blocks.iter().any(|block| block.has_block) {
        return Err(Fault::new(1, "this is no Corefile: it has no server block"));
    }
    let remarks = importer.remarks;
    Ok(Expanded { blocks, remarks })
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
    fn check(&self, line: usize) -> Result<(), Fault> {
        let limit = if self.text.max(self.words) > MAX_BYTES {
            format!("{} MiB", MAX_BYTES >> 20)
        } else if self.directives > MAX_DIRECTIVES {
            format!("{MAX_DIRECTIVES} directives")
        } else if self.files > MAX_FILES {
            format!("{MAX_FILES} files")
        } else {
            return Ok(());
        };
        let cause = format!("with its imports, the Corefile is over the limit of {limit}");
        Err(Fault::new(line, cause))
    }
}

#[derive(Clone, Copy)]
struct Position {
    depth: usize,
    /// Outside any block.
    is_top: bool,
}

struct Importer<'a> {
    files: &'a Files,
    snippets: HashMap<String, Rc<[Directive]>>,
    remarks: Remarks,
    spent: Spent,
}

impl Importer<'_> {
    fn expand(
        &mut self,
        directives: &[Directive],
        at: Position,
        into: &mut Vec<Directive>,
    ) -> Result<(), Fault> {
        let depth = at.depth + 1;
        for directive in directives {
            if depth > MAX_DEPTH {
                let file = directive.file.as_deref().unwrap_or("the Corefile");
                let cause = format!("imports in {file:?} form a cycle, or are nested too deep");
                return Err(Fault::new(directive.line, cause));
            }
            let lengths = directive.words.iter().map(|word| word.len() + 1);
            self.spent.words += lengths.sum::<usize>();
            self.spent.directives += 1;
            self.spent.check(directive.line)?;

            let name = directive.name();
            let snippet = name
                .strip_prefix('(')
                .and_then(|rest| rest.strip_suffix(')'));
            if let Some(snippet) = snippet.filter(|_| at.is_top) {
                let body = directive.block.as_slice().into();
                self.snippets.insert(snippet.to_owned(), body);
            } else if name == "import" {
                for body in self.bodies(directive)? {
                    self.expand(&body, Position { depth, ..at }, into)?;
                }
            } else {
                let mut block = Vec::new();
                let is_top = false;
                self.expand(&directive.block, Position { depth, is_top }, &mut block)?;
                into.push(Directive {
                    file: directive.file.clone(),
                    words: directive.words.clone(),
                    block,
                    ..*directive
                });
            }
        }
        Ok(())
    }

    /// The snippet or the files that an `import` stands for.
    fn bodies(&mut self, import: &Directive) -> Result<Vec<Rc<[Directive]>>, Fault> {
        let [target] = import.arguments()[..] else {
            self.remarks.lost(import, "an import takes one name");
            return Ok(Vec::new());
        };
        if let Some(body) = self.snippets.get(&target.to_ascii_lowercase()) {
            return Ok(vec![Rc::clone(body)]);
        }
        self.spent.files += 1;
        let found = self.matches(import, target).unwrap_or_else(|why| {
            self.remarks.lost(import, why);
            Vec::new()
        });
        let mut bodies = Vec::new();
        for file in found {
            let text = self.files.read(&file);
            self.spent.text += text.as_ref().map_or(0, String::len);
            self.spent.files += 1;
            self.spent.check(import.line)?;
            let path = file.path().into();
            let body = text.and_then(|text| {
                caddyfile::parse(&text, Some(&path)).map_err(|fault| format!("{path}, {fault}"))
            });
            match body {
                Ok(body) => bodies.push(body.into()),
                Err(why) => self.remarks.lost(import, why),
            }
        }
        Ok(bodies)
    }

    fn matches(&mut self, import: &Directive, target: &str) -> Result<Vec<Beside>, String> {
        let importing = import.file.as_deref().unwrap_or_default();
        let (folder, _) = importing.rsplit_once('/').unwrap_or_default();
        let found = self.files.locate(target, folder);
        let found = found.ok_or("only files beside the Corefile are read")?;
        let is_plain = |text: &str| !text.contains(['*', '?', '[']);
        let (start, end) = match found.name.split_once('*') {
            _ if is_plain(&found.path()) => return Ok(vec![found]),
            Some((start, end)) if [&found.folder, start, end].into_iter().all(is_plain) => {
                (start, end)
            }
            _ => return Err("of patterns, only one * in the file's name is read".to_owned()),
        };
        let mut names = self.files.list(&found.folder)?;
        names.retain(|name| (name.strip_prefix(start)).is_some_and(|rest| rest.ends_with(end)));
        if names.is_empty() {
            let why = "no file matches; if CoreDNS's pods have any, they are left out";
            self.remarks.note(import, why);
        }
        let beside = |name| Beside {
            folder: found.folder.clone(),
            name,
        };
        Ok(names.into_iter().map(beside).collect())
    }
}
