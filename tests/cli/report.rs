use std::fs;

use crate::browser::Browser;
use crate::project::{Project, photo};

const MARKUP: &str = "<img src=x onerror=document.title=1><!--<script>";

fn project() -> Project {
    let project = Project::with_photos(12);
    fs::rename(project.path("photos/red"), project.path("photos").join(MARKUP)).unwrap();
    project.write("photos/_unlabeled/=blue-<b>\",.png", photo(2, 70));
    project
}

#[test]
fn no_name_reaches_the_page_as_markup() {
    let project = project();
    project.json("run tiny.toml --out out");
    let page = fs::read_to_string(project.path("out/report.html")).unwrap();
    assert!(page.contains("onerror") && !page.contains("<img") && !page.contains("<b>"));
}

#[test]
#[ignore = "needs Chromium; `make test-browser` runs it"]
fn naming_in_the_browser_carries_into_the_next_run() {
    let project = project();
    (0..11).for_each(|number| project.write(&format!("photos/purple-{number}.png"), photo(4, number)));
    project.json("run tiny.toml --out out --set classes=5");
    // After the two known classes, by size.
    let [blue, yellow, purple] = ["#category-2", "#category-3", "#category-4"];

    let (mut browser, name) = (Browser::open(&project.path("")), "=sky, \"<i>\"");
    browser.visit(&project.path("out/report.html"));
    browser.fill(&format!("{blue} .name"), name);
    browser.fill(&format!("{purple} .merge"), name);
    browser.fill(&format!("{yellow} .name"), "junk");
    browser.click(&format!("{yellow} .reject"));
    browser.click(&format!("{yellow} .tile"));
    let moved = browser.evaluate("document.querySelector('dialog h3').textContent");
    browser.fill("dialog .move", "green");

    browser.visit(&project.path("out/report.html"));
    let text = browser.evaluate("[...document.querySelectorAll('h3')].map((heading) => heading.textContent)");
    assert!([name, MARKUP].iter().all(|shown| text.as_array().unwrap().contains(&(*shown).into())), "{text}");
    assert_eq!(
        browser.evaluate("document.title + document.querySelectorAll('i, img[src=x]').length"),
        "photos: newkind0"
    );
    browser.download("#download");
    assert!(browser.requests().iter().all(|url| url.ends_with("/report.html") || url.starts_with("data:")));

    let labels = fs::read_to_string(project.path("labels.csv")).unwrap();
    let lines = |origin: &str| labels.lines().filter(|line| line.ends_with(origin)).collect::<Vec<_>>();
    assert_eq!((lines("original").len(), lines("moved")), (12, vec![&*format!("{moved},\"green\",moved")]));
    assert!(lines("guess").len() == 7 + 6 && !labels.contains("junk") && !labels.contains("\"="), "{labels}");

    let again = project.json("run tiny.toml --out again --labels labels.csv");
    assert_eq!(again["views_computed"], 0);
    let column = |name| project.column("again/assignments.parquet", name);
    let mut rows = column("id").into_iter().zip(column("category"));
    assert!(rows.all(|(id, category)| (id.contains("blue") || id.contains("purple")) == (category == name)));

    // A guess is still marked as one after another round.
    fs::remove_file(project.path("labels.csv")).unwrap();
    browser.visit(&project.path("again/report.html"));
    browser.download("#download");
    assert_eq!(fs::read_to_string(project.path("labels.csv")).unwrap(), labels);
}
