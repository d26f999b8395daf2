//! The zone of some manifests: files, folders and standard input, in YAML or JSON.

mod document;
mod locate;
mod manifest;
mod tree;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use nodens_zone::{Index, Object, Zone};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, UserMessageFormatter};
use walkdir::{DirEntry, WalkDir};

use self::document::Document;

/// JSON is read as a stream, one item at a time.
const MAX_JSON: u64 = 4 << 30;
/// YAML is held in memory while it is read.
const MAX_YAML: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {cause}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
pub struct BadFile {
    file: String,
    line: Option<u64>,
    cause: String,
}

/// A [`BadFile`] that does not know its file yet.
struct Problem {
    line: Option<u64>,
    cause: String,
}

impl Problem {
    fn too_large() -> Self {
        Self {
            line: None,
            cause: "it is over the limit of 256 MiB for YAML or 4 GiB for JSON".to_owned(),
        }
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self {
            line: None,
            cause: error.to_string(),
        }
    }
}

/// Each path is a file, a folder or `-`. Of two objects with one name, the later counts.
pub fn read_files(paths: &[PathBuf], node: Option<&str>) -> Result<Zone, BadFile> {
    let mut objects = HashMap::new();
    for path in paths {
        for file in files_in(path)? {
            let name = if file == Path::new("-") {
                "standard input".to_owned()
            } else {
                file.display().to_string()
            };
            let found = read(&file).map_err(|Problem { line, cause }| BadFile {
                file: name.clone(),
                line,
                cause,
            })?;
            for object in found {
                let object = object.seen_from(node);
                let kind = object.kind();
                let id = object.id().clone();
                // Any object in a namespace implies one with no labels.
                let is_bare = |object: &Object| matches!(object, Object::Namespace(_, labels) if labels.is_empty());
                if is_bare(&object) && objects.contains_key(&(kind, id.clone())) {
                    continue;
                }
                let earlier = objects.insert((kind, id.clone()), object.clone());
                if earlier.is_some_and(|earlier| earlier != object && !is_bare(&earlier)) {
                    tracing::warn!(
                        file = name,
                        "{kind} {id} is defined twice, differently; the later one counts"
                    );
                }
            }
        }
    }
    let mut objects: Vec<Object> = objects.into_values().collect();
    objects.sort_unstable_by(|a, b| a.id().cmp(b.id()));
    if objects.is_empty() {
        tracing::warn!("the files hold no Service, EndpointSlice or Namespace");
    }
    for object in &objects {
        if matches!(object, Object::Service(service) if service.is_pending()) {
            tracing::warn!(
                "{} {} has no cluster IP yet, so its name has no address",
                object.kind(),
                object.id()
            );
        }
    }
    Ok(Index::build(objects, crate::unix_now()))
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| {
        extensions
            .iter()
            .any(|known| found.eq_ignore_ascii_case(known))
    })
}

/// Hidden entries are passed over: a mounted ConfigMap has every file a second time under `..data`.
fn files_in(path: &Path) -> Result<Vec<PathBuf>, BadFile> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let bad = |cause: String| BadFile {
        file: path.display().to_string(),
        line: None,
        cause,
    };
    let walk = WalkDir::new(path)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter();
    let mut files = Vec::new();
    let is_hidden = |entry: &DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry)) {
        let entry = entry.map_err(|error| bad(error.to_string()))?;
        if entry.file_type().is_file() && has_extension(entry.path(), &["yaml", "yml", "json"]) {
            files.push(entry.into_path());
        }
    }
    if files.is_empty() {
        Err(bad("the folder has no .yaml, .yml or .json file".to_owned()))
    } else {
        Ok(files)
    }
}

/// The text, and its size if that is known beforehand.
fn open(path: &Path) -> io::Result<(impl Read, u64)> {
    let (source, size): (Box<dyn Read>, u64) = if path == Path::new("-") {
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        (Box::new(file), size)
    };
    let text = DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(source);
    Ok((text, size))
}

/// YAML can start with a brace too, but then has no quote behind it.
fn looks_like_json(start: &[u8]) -> bool {
    let mut marks = start
        .iter()
        .filter(|byte| !byte.is_ascii_whitespace())
        .skip_while(|&&byte| byte == b'[');
    marks.next() == Some(&b'{') && marks.next() == Some(&b'"')
}

fn read(path: &Path) -> Result<Vec<Object>, Problem> {
    let (mut source, size) = open(path)?;
    let mut start = Vec::new();
    source.by_ref().take(1024).read_to_end(&mut start)?;
    let is_json = looks_like_json(&start) && !has_extension(path, &["yaml", "yml"]);

    let limit = if is_json { MAX_JSON } else { MAX_YAML };
    if size > limit {
        return Err(Problem::too_large());
    }
    // A pipe's size shows only as it is read.
    let mut source = start.chain(source).take(limit + 1);
    let mut text = String::new();
    let documents = if is_json {
        let documents = json(&mut source);
        if source.limit() == 0 {
            return Err(Problem::too_large());
        }
        documents?
    } else {
        source.read_to_string(&mut text)?;
        if source.limit() == 0 {
            return Err(Problem::too_large());
        }
        yaml(&text)?
    };

    let mut objects = Vec::new();
    let not_empty = documents.into_iter().filter_map(|document| document.0);
    for (number, document) in not_empty.enumerate() {
        match document {
            Ok(mut found) => objects.append(&mut found),
            Err(fault) => {
                // JSON is YAML too, and a file can be read again to find the line.
                if is_json && (1..MAX_YAML).contains(&size) {
                    let _ = open(path).and_then(|(mut again, _)| again.read_to_string(&mut text));
                }
                return Err(Problem {
                    line: locate::line(&text, number, &fault),
                    cause: fault.to_string(),
                });
            }
        }
    }
    Ok(objects)
}

fn json(source: impl Read) -> Result<Vec<Document>, Problem> {
    let documents = serde_json::Deserializer::from_reader(BufReader::new(source)).into_iter();
    documents
        .collect::<Result<_, _>>()
        .map_err(|error| Problem {
            line: Some(error.line() as u64),
            cause: error.to_string(),
        })
}

fn yaml(text: &str) -> Result<Vec<Document>, Problem> {
    let mut options = serde_saphyr::Options::default();
    // Duplicates are judged where they matter: `helm template` often has some in other kinds.
    options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.strict_booleans = true;
    options.with_snippet = false;
    // The limits on depth and on what aliases expand to stay. These only restate the file's size.
    let budget = options.budget.get_or_insert_default();
    for limit in [
        &mut budget.max_events,
        &mut budget.max_nodes,
        &mut budget.max_documents,
        &mut budget.max_total_scalar_bytes,
        &mut budget.max_total_comment_bytes,
        &mut budget.max_buffered_comment_events,
        &mut budget.max_aliases,
        &mut budget.max_anchors,
        &mut budget.max_merge_keys,
    ] {
        *limit += 2 * text.len();
    }
    budget.enforce_alias_anchor_ratio = false;
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| Problem {
        line: error.location().map(|at| at.line()),
        cause: error.render_with_formatter(&UserMessageFormatter) + yaml_hint(text),
    })
}

/// The likely reason why `text` is not YAML.
fn yaml_hint(text: &str) -> &'static str {
    if text.contains("{{") {
        "; a Helm template must go through `helm template` first"
    } else if text.contains('\u{a0}') {
        "; it has a no-break space, which YAML does not take for a space"
    } else {
        ""
    }
}
