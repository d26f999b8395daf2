//! The docs' links lead somewhere, and their examples load.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use serde_json::Value;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::support::{nodens, output, repo, run, text};

/// What a Markdown file holds.
#[derive(Default)]
struct Page {
    anchors: BTreeSet<String>,
    links: Vec<String>,
    yaml_blocks: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        Self::parse(&fs::read_to_string(path).unwrap())
    }

    fn parse(markdown: &str) -> Self {
        let mut page = Self::default();
        let mut words = String::new();
        let mut is_yaml = false;
        for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => words.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    words.clear();
                    is_yaml = kind == CodeBlockKind::Fenced("yaml".into());
                }
                Event::Text(part) | Event::Code(part) => words.push_str(&part),
                Event::End(TagEnd::Heading(_)) => page.add_heading(&words),
                Event::End(TagEnd::CodeBlock) if is_yaml => page.yaml_blocks.push(words.clone()),
                _ => {}
            }
        }
        page
    }

    /// GitHub numbers the repeats of a heading.
    fn add_heading(&mut self, heading: &str) {
        let first = anchor(heading);
        let mut candidate = first.clone();
        let mut repeats = 0;
        while !self.anchors.insert(candidate) {
            repeats += 1;
            candidate = format!("{first}-{repeats}");
        }
    }
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let lower = heading.to_lowercase().replace(' ', "-");
    lower.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

/// The repository's files, without what was built and what is hidden.
fn files() -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(repo("")).into_iter().filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || (name != "target" && !name.starts_with('.'))
    });
    let files = entries.flatten().filter(|entry| entry.path().is_file());
    files.map(walkdir::DirEntry::into_path)
}

fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// Whether a relative link in the file `from` leads to a file, and to a heading if it names one.
fn leads_somewhere(from: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => from.to_owned(),
        _ => from.with_file_name(file),
    };
    target.exists() && (anchor.is_empty() || Page::read(&target).anchors.contains(anchor))
}

/// The pages under `docs/` that plain text names, as links from the top of the repository. A
/// section is named by its anchor, or as in `"Sizing" in docs/performance.md`.
fn mentions(text: &str) -> Vec<String> {
    let mut links = Vec::new();
    for (at, _) in text.match_indices("docs/") {
        let (before, rest) = text.split_at(at);
        let is_in_link = |c: char| c.is_ascii_alphanumeric() || "/.#-_".contains(c);
        let link = rest.split(|c| !is_in_link(c)).next().unwrap();
        let link = link.trim_end_matches('.');
        let heading = before
            .strip_suffix("\" in ")
            .and_then(|quoted| quoted.rsplit('"').next());
        match heading {
            Some(heading) => links.push(format!("{link}#{}", anchor(heading))),
            None if link.contains(".md") => links.push(link.to_owned()),
            None => {}
        }
    }
    links
}

/// Fails with every fault at once, and also if there was nothing to check.
#[track_caller]
fn assert_no_faults(results: &[Result<(), String>]) {
    assert!(!results.is_empty(), "nothing was found to check");
    let faults: Vec<_> = results.iter().cloned().filter_map(Result::err).collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

fn check_link(written_in: &Path, relative_to: &Path, link: &str) -> Result<(), String> {
    leads_somewhere(relative_to, link)
        .then_some(())
        .ok_or_else(|| format!("{}: {link} leads nowhere", written_in.display()))
}

#[test]
fn every_relative_link_in_a_page_leads_to_a_file_and_a_heading() {
    let mut results = Vec::new();
    for path in files().filter(|path| is_page(path)) {
        let links = Page::read(&path).links;
        for link in links.iter().filter(|link| !link.contains(':')) {
            results.push(check_link(&path, &path, link));
        }
    }
    assert_no_faults(&results);
}

#[test]
fn every_page_that_the_code_or_the_chart_names_is_there() {
    let mut results = Vec::new();
    for path in files().filter(|path| !is_page(path)) {
        for link in mentions(&text(&fs::read(&path).unwrap())) {
            results.push(check_link(&path, &repo("README.md"), &link));
        }
    }
    assert_no_faults(&results);
}

#[test]
fn headings_get_the_anchors_that_github_gives_them() {
    let page = Page::parse("# 1. The `max-ttl`: why?\n## Again\n## Again\n```sh\n# not one\n```");
    assert_eq!(
        Vec::from_iter(page.anchors),
        ["1-the-max-ttl-why", "again", "again-1"]
    );
}

#[derive(PartialEq)]
enum Example {
    Settings,
    ChartValues,
    /// A Kubernetes object or a kustomization.
    Other,
}

impl Example {
    /// What is nothing else is taken for settings, so that a typo cannot hide a block.
    fn of(block: &str) -> Self {
        let schema = fs::read_to_string(repo("manifests/chart/values.schema.json")).unwrap();
        let schema: Value = serde_json::from_str(&schema).unwrap();
        let mut keys = block.lines().filter_map(|line| line.split(':').next());
        if block.contains("apiVersion:") || block.starts_with("# kustomization.yaml") {
            Self::Other
        } else if keys.any(|key| key != "watch" && schema["properties"].get(key).is_some()) {
            // Only `watch` is both a chart value and a setting.
            Self::ChartValues
        } else {
            Self::Settings
        }
    }

    /// The blocks of this kind, each with its page.
    fn all(self) -> Vec<(PathBuf, String)> {
        let mut found = Vec::new();
        for path in files().filter(|path| is_page(path)) {
            let blocks = Page::read(&path).yaml_blocks.into_iter();
            let fitting = blocks.filter(|block| Self::of(block) == self);
            found.extend(fitting.map(|block| (path.clone(), block)));
        }
        found
    }
}

#[test]
fn every_example_of_settings_loads() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("resolv.conf"), "nameserver 127.0.0.1").unwrap();
    let load = |(page, block): (PathBuf, String)| {
        fs::write(folder.path().join("nodens.yaml"), &block).unwrap();
        let arguments = "check-config --config nodens.yaml --resolv-conf resolv.conf";
        let done = output(nodens().current_dir(&folder).args(arguments.split(' ')), "");
        done.status
            .success()
            .then_some(())
            .ok_or_else(|| format!("{}:\n{block}{}", page.display(), text(&done.stderr)))
    };
    let results: Vec<_> = Example::Settings.all().into_iter().map(load).collect();
    assert_no_faults(&results);
}

#[test]
#[ignore = "needs Helm; scripts/test runs it"]
fn every_example_of_chart_values_renders_an_agent_that_starts() {
    let examples = Example::ChartValues.all();
    assert!(!examples.is_empty());
    for (page, block) in examples {
        println!("{}:\n{block}", page.display());
        let mut helm = Command::new("helm");
        helm.current_dir(repo("manifests"));
        helm.args(["template", "nodens", "chart", "--values", "-"]);
        crate::chart::check_config(&run(&mut helm, &block), "");
    }
}
