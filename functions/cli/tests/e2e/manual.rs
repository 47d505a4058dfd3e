//! The manual's commands, configurations and links.

use std::path::{Path, PathBuf};
use std::process::Command;

use datapump_model::config::Config;
use datapump_testkit::{Postgres, PostgresOptions, safe_aws_env};

use crate::scene::{Ran, Scene};

const HEAD: &str = "lake = 'lake'\n[clusters.prod]\npostgres = 'postgresql:///vendas'\n";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let files =
        [root(), root().join("docs")].into_iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let paths = files
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "md"));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// Each fenced block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

/// The `datapump` commands of a shell block, without their comments.
fn commands(block: &str) -> Vec<String> {
    let joined = block.replace("\\\n", " ");
    let lines = joined.lines().map(str::trim).filter(|line| line.starts_with("datapump "));
    lines.map(|line| line.split("  #").next().unwrap().to_owned()).collect()
}

fn shell(scene: &Scene, line: &str) -> Ran {
    let binaries = Path::new(env!("CARGO_BIN_EXE_datapump")).parent().unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().envs(safe_aws_env()).env("PATH", binaries).env("HOME", scene.folder());
    shell
        .env("PGHOST", "127.0.0.1")
        .env("PGPORT", scene.db.server().port().to_string())
        .env("PGUSER", "postgres");
    println!("$ {line}");
    shell.current_dir(scene.folder()).args(["-c", line]).output().unwrap().into()
}

#[test]
fn the_walkthroughs_run_as_written() {
    let shop = std::fs::read_to_string(root().join("demo/vendas.sql")).unwrap();
    let database = Postgres::start(PostgresOptions::default()).database_named("vendas");
    database.execute(&shop);
    for page in ["README.md", "docs/history.md"] {
        let scene = Scene::with(database.clone(), None, "");
        let configuration = scene.folder().join("datapump.toml");
        std::fs::remove_file(&configuration).unwrap();
        let mut ran = 0;
        for (language, block) in blocks(&std::fs::read_to_string(root().join(page)).unwrap()) {
            if language == "toml" && block.contains("[[table]]") {
                std::fs::write(&configuration, whole_configuration(block)).unwrap();
            }
            for command in
                commands(block).into_iter().filter(|command| language == "sh" && !command.contains("console"))
            {
                shell(&scene, &command).ok();
                ran += 1;
            }
        }
        assert!(ran >= 4, "{page}");
    }
    assert_eq!(database.value("SELECT count(*) FROM pagamentos WHERE payment_date < '2023-01-01'"), "0");
}

#[test]
fn every_command_has_only_options_that_exist() {
    let scene = Scene::new("");
    for (_, page) in pages() {
        for command in
            blocks(&page).filter(|(language, _)| *language == "sh").flat_map(|(_, block)| commands(block))
        {
            let alone = command.split(" | ").next().unwrap().split(" > ").next().unwrap();
            shell(&scene, &format!("{alone} --help")).ok();
        }
    }
}

/// A block may show only a part of the file.
fn whole_configuration(block: &str) -> String {
    let lake = if block.contains("[athena]") { "lake = 's3://acme-lake/pump'\n" } else { "lake = 'lake'\n" };
    let cluster = HEAD.split_once('\n').unwrap().1;
    match (block.lines().any(|line| line.starts_with("lake =")), block.contains("[clusters.")) {
        (true, true) => block.to_owned(),
        (false, true) => format!("{lake}{block}"),
        (true, false) => format!("{block}\n{cluster}"),
        (false, false) if block.starts_with('[') => format!("{lake}{cluster}{block}"),
        (false, false) => {
            format!("{HEAD}[[table]]\ncluster = 'prod'\ndatabase = 'vendas'\nname = 't'\n{block}")
        }
    }
}

#[test]
fn every_configuration_is_accepted() {
    for (path, page) in pages() {
        for (_, block) in blocks(&page).filter(|(language, _)| *language == "toml") {
            assert_eq!(
                Config::parse(&whole_configuration(block)).err(),
                None,
                "in {}:\n{block}",
                path.display()
            );
        }
    }
}

#[test]
fn every_link_leads_to_a_file() {
    for (path, page) in pages() {
        let targets = page.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.contains("://")) {
            assert!(path.with_file_name(target).exists(), "{} links to {target}", path.display());
        }
    }
}
