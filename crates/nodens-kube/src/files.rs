//! The zone of some manifests: files, folders and standard input, in YAML or JSON.

mod document;
mod locate;
mod manifest;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use nodens_zone::{Id, Index, Kind, Object, Zone};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, UserMessageFormatter};
use walkdir::{DirEntry, WalkDir};

use self::document::Document;

/// JSON is read as a stream, one item at a time.
const MAX_JSON: u64 = 4 << 30;
/// YAML is held in memory while it is read.
const MAX_YAML: u64 = 256 << 20;
/// The most YAML nodes that anchors may mark, and that aliases may add to a file.
const MAX_ALIASED_NODES: usize = 1_000_000;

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

/// Each path is a file, a folder or `-`. Of two objects with one name, the later counts. `node` is
/// the name of the node that the agent runs on.
pub fn read_files(paths: &[PathBuf], node: Option<&str>) -> Result<Zone, BadFile> {
    let mut objects = BTreeMap::new();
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
                keep(&mut objects, object.seen_from(node), &name);
            }
        }
    }
    if objects.is_empty() {
        tracing::warn!("the files hold no Service, EndpointSlice or Namespace");
    }
    for ((id, kind), object) in &objects {
        if matches!(object, Object::Service(service) if service.is_pending()) {
            tracing::warn!("{kind} {id} has no cluster IP yet, so its name has no address");
        }
    }
    Ok(Index::build(objects.into_values(), crate::unix_now()))
}

/// The zone of a `List` in JSON, as from the API. `None` if an item cannot be read.
pub fn read_list(list: &[u8]) -> Option<Zone> {
    let Document(objects) = serde_json::from_slice(list).ok()?;
    Some(Index::build(objects.ok()?, crate::unix_now()))
}

/// Adds `object`, in place of an earlier one with its kind and name.
fn keep(objects: &mut BTreeMap<(Id, Kind), Object>, object: Object, file: &str) {
    // Any object in a namespace implies a Namespace with no labels, which yields to a real one.
    let is_implied =
        |object: &Object| matches!(object, Object::Namespace(_, labels) if labels.is_empty());
    let key = (object.id().clone(), object.kind());
    if let Some(earlier) = objects.get(&key) {
        if is_implied(&object) {
            return;
        }
        if *earlier != object && !is_implied(earlier) {
            let (id, kind) = &key;
            tracing::warn!(
                file,
                "{kind} {id} is defined twice, differently; the later one counts"
            );
        }
    }
    objects.insert(key, object);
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

/// The text in UTF-8, and the file's size if that is known beforehand. A byte that is not UTF-8, as
/// in a comment saved in Windows-1252, becomes U+FFFD, which no name or address can hold.
fn open(path: &Path) -> io::Result<(impl Read, u64)> {
    let (source, size): (Box<dyn Read>, u64) = if path == Path::new("-") {
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        (Box::new(file), size)
    };
    let text = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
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
    for (number, Document(document)) in documents.into_iter().flatten().enumerate() {
        match document {
            Ok(mut found) => objects.append(&mut found),
            Err(fault) => {
                // JSON was read as a stream, so the file is read again to find the line.
                if is_json && (1..MAX_YAML).contains(&size) {
                    let _ = open(path).and_then(|(mut again, _)| again.read_to_string(&mut text));
                }
                return Err(Problem {
                    line: if is_json {
                        locate::line_in_json(&text, number, &fault)
                    } else {
                        locate::line(&text, number, &fault)
                    },
                    cause: fault.to_string(),
                });
            }
        }
    }
    Ok(objects)
}

fn json(source: impl Read) -> Result<Vec<Option<Document>>, Problem> {
    let documents = serde_json::Deserializer::from_reader(BufReader::new(source)).into_iter();
    documents
        .collect::<Result<_, _>>()
        .map_err(|error| Problem {
            line: Some(error.line() as u64),
            cause: error.to_string(),
        })
}

fn yaml(text: &str) -> Result<Vec<Option<Document>>, Problem> {
    let mut options = serde_saphyr::Options::default();
    // Duplicates are judged where they matter: `helm template` often has some in other kinds.
    options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.strict_booleans = true;
    options.with_snippet = false;
    options.ignore_binary_tag_for_string = true;
    options.emit_comments = false;
    // The library's default budget refuses a large cluster. Ours grows with the file, so that only
    // depth and aliases can exhaust it. A node is one event, or two if it is a list or a mapping.
    let budget = options.budget.get_or_insert_default();
    budget.max_nodes = 2 * text.len() + MAX_ALIASED_NODES;
    budget.max_events = 2 * budget.max_nodes;
    budget.max_total_scalar_bytes += text.len();
    budget.max_recorded_anchor_events = 2 * MAX_ALIASED_NODES;
    options.alias_limits.max_total_replayed_events = 2 * MAX_ALIASED_NODES;
    budget.max_documents = usize::MAX;
    budget.max_aliases = usize::MAX;
    budget.max_anchors = usize::MAX;
    budget.max_merge_keys = usize::MAX;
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
