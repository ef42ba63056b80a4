//! A recording's page, in a real browser.

use std::io::{Read, Write};

use serde_json::json;

use crate::browser::{Browser, client};
use crate::command::Background;
use crate::project::Project;
use crate::recordings::{HOSTILE, VIEWS, hostile, lives};
use crate::views::requests;

const ENTER: &str = "\u{e007}";
const SHIFT: &str = "\u{e008}";
const RIGHT: &str = "\u{e014}";
const DOWN: &str = "\u{e015}";

fn serve(project: &Project, flags: &str) -> (Background, String) {
    let server =
        project.heapcheck(&format!("serve heap.db --port 0 {flags}")).until_it_says("http://");
    let address =
        server.line.split(' ').find(|word| word.starts_with("http://")).unwrap().to_owned();
    (server, address)
}

#[test]
#[cfg_attr(not(has = "chromedriver"), ignore = "needs chromedriver")]
fn every_view_opens_and_every_filter_is_in_the_address() {
    let browser = Browser::start();
    let project = lives("");
    let (_server, home) = serve(&project, "");
    for view in VIEWS.iter().chain(&["diff"]) {
        browser.open(&format!("{home}{view}"));
        assert_eq!(browser.text("nav [aria-current]"), *view);
        assert!(
            browser.evaluate("document.querySelector('main td, main svg') != null") == true,
            "{view}"
        );
    }

    browser.open(&format!("{home}sites"));
    assert!(browser.text("main").contains("void *medium(void) { return malloc(2000000); }"));
    let filtered =
        browser.navigating(|browser| browser.press("[name=stack]", &format!("brief{ENTER}")));
    assert_eq!(filtered, format!("{home}sites?stack=brief"));
    assert!(!browser.text("main").contains("medium"));
    assert!(
        browser
            .navigating(|browser| browser.press("nav a[href^='/tree']", ENTER))
            .ends_with("/tree?stack=brief")
    );

    browser.open(&format!("{home}sizes"));
    browser.navigating(|browser| browser.press("main a[href$='of=3000']", ENTER));
    browser.navigating(|browser| browser.press("main a", ENTER));
    assert!(browser.text("main").contains("kept[2] = realloc(block, 3000);"));

    browser.open(&format!("{home}footprint"));
    let dragged = browser.navigating(|browser| browser.drag("figure", -470, -420));
    assert!(dragged.contains("live-from=") && dragged.contains("live-to="), "{dragged}");
    let link = browser.navigating(|browser| browser.press("nav a[href^='/allocations']", ENTER));
    let shown = client().get(&link).call().unwrap().body_mut().read_to_string().unwrap();
    assert!(shown.contains(">old<") && !shown.contains(">large<"), "{link}");

    browser.open(&format!("{home}lifespans"));
    let keyed = browser.navigating(|browser| {
        browser.press("figure", &format!("{RIGHT}{SHIFT}{RIGHT}{RIGHT}{SHIFT}{ENTER}"))
    });
    assert!(keyed.contains("min-lifespan="), "{keyed}");

    browser.open(&format!("{home}flame"));
    let zoomed = browser.navigating(|browser| browser.drag("#frames rect[y='72']", 0, 0));
    assert!(zoomed.contains("path=main"), "{zoomed}");

    let paper = |scheme| {
        browser.prefer(scheme);
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    };
    assert_eq!([paper("light"), paper("dark")], ["rgb(255, 255, 255)", "rgb(21, 24, 29)"]);

    project.heapcheck("export heap.db -o heap.html").exits(0);
    browser.open(&format!("file://{}/heap.html", project.path().display()));
    assert_eq!(browser.evaluate("document.querySelectorAll('section').length"), VIEWS.len());
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[cfg_attr(not(has = "chromedriver"), ignore = "needs chromedriver")]
fn a_programs_names_stay_text() {
    let browser = Browser::start();
    let project = hostile();
    let (_server, home) = serve(&project, "");
    project.heapcheck("export heap.db -o heap.html").exits(0);
    project.heapcheck("export heap.db --view flame -o flame.svg").exits(0);
    let files = ["heap.html", "flame.svg"]
        .map(|name| format!("file://{}/{name}", project.path().display()));
    let asked = ["sites?stack=%22%3E%3Cimg+id=hostile%3E", "sql?query=SELECT+*+FROM+locations"];
    let pages = VIEWS.iter().chain(&asked).map(|view| format!("{home}{view}"));
    for page in pages.chain(files) {
        browser.open(&page);
        assert_eq!(
            browser.evaluate("document.querySelector('#hostile, parsererror')"),
            json!(null),
            "{page}"
        );
    }
    browser.open(&format!("{home}types"));
    assert!(browser.text("main").contains(HOSTILE));
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[cfg_attr(not(has = "chromedriver"), ignore = "needs chromedriver")]
fn filters_are_shown_can_be_removed_and_change_nothing_unseen() {
    let browser = Browser::start();
    let project = requests();
    let (_server, home) = serve(&project, "");
    let follow = |link: &str| browser.navigating(|browser| browser.press(link, ENTER));
    browser.open(&home);
    assert!(browser.text("#overview").contains("pool"));
    assert!(browser.text("#resident").contains("Resident memory"));

    follow("nav a[href^='/snapshots']");
    follow("main a[href$='snapshot=first']");
    assert!(browser.text(".filters").contains("snapshot: first"));
    follow("nav a[href^='/diff']");
    assert!(
        browser.text("h2").ends_with("`last`") && browser.text(".filters").contains("not applied")
    );
    follow("nav a[href^='/sql']");
    browser.press("[name=query]", "SELECT 1");
    assert!(follow("button").contains("snapshot=first"));
    assert_eq!(follow(".filters a"), format!("{home}sql?query=SELECT+1"));

    follow("nav a[href^='/leaks']");
    let all = browser.text("h2");
    follow("main a");
    assert_eq!(follow("nav a[href^='/leaks']"), format!("{home}leaks"));
    assert_eq!(browser.text("h2"), all);

    browser.open(&format!("{home}sites"));
    assert_eq!(
        browser.evaluate("document.querySelector('[name=type]').list.options[0].value"),
        "void*"
    );
    for (field, typed) in [("[name=type]", "voi"), ("[name=stack]", "serve ")] {
        browser.navigating(|browser| browser.press(field, &format!("{typed}{ENTER}")));
        assert!(browser.text("main").contains("server.c:9"), "{typed}");
    }

    browser.open(&format!("{home}footprint"));
    browser.press("[name=by]", "size");
    browser.press("[name=stack]", "serve");
    browser.navigating(|browser| browser.drag("figure", -100, 100));
    browser.back();
    let left =
        "[...document.querySelectorAll('[name=by], [name=stack], .window')].map((it) => it.value)";
    assert_eq!(browser.evaluate(left), json!(["", ""]));
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[cfg_attr(not(has = "chromedriver"), ignore = "needs chromedriver")]
fn the_flame_graph_works_by_keyboard_with_any_name_and_shares_its_path_with_the_tree() {
    let browser = Browser::start();
    let source = "#include <cstdlib>\nvoid *kept; struct Key { int id; };\n\
        bool operator<(Key a, Key b) { kept = malloc(1 << 24); return a.id < b.id; }\n\
        int main() { return Key{2} < Key{1}; }";
    let project = Project::empty().with("app.cpp", source);
    project.run("g++ -g app.cpp -o app");
    project.heapcheck("run --record heap.db -- ./app").exits(0);
    let (_server, home) = serve(&project, "");
    browser.open(&format!("{home}flame?by=size&stack=main"));
    let keys = format!("{DOWN}{DOWN}{ENTER}");
    browser.navigating(|browser| browser.press(".flame [tabindex='0']", &keys));
    assert_eq!(browser.text(".path"), "top → main → operator<");
    browser.navigating(|browser| browser.press("nav a[href^='/tree']", ENTER));
    assert_eq!(browser.text(".path"), "top → main → operator<");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[cfg_attr(not(has = "chromedriver"), ignore = "needs chromedriver")]
fn a_phone_shows_labels_names_and_headings() {
    let browser = Browser::start();
    let project = lives("");
    let (_server, home) = serve(&project, "");
    project.heapcheck("export heap.db -o heap.html").exits(0);
    browser.resize(390);
    let boxes = |selector: &str| {
        format!(
            "[...document.querySelectorAll('{selector}')].map((it) => it.getBoundingClientRect()).filter((box) => box.width)"
        )
    };
    for view in ["footprint", "flame"] {
        browser.open(&format!("{home}{view}"));
        let least = browser
            .evaluate(&format!("Math.min(...{}.map((box) => box.height))", boxes("figure text")));
        assert!(least.as_f64().unwrap() >= 10.0, "{view}: {least}");
    }
    for view in VIEWS {
        browser.open(&format!("{home}{view}"));
        let fits = format!("{}.every((box) => box.right <= 390)", boxes("td, form, nav a"));
        assert_eq!(browser.evaluate(&fits), true, "{view}");
    }
    browser.open(&format!("file://{}/heap.html#tree", project.path().display()));
    let is_uncovered = format!("{}[0].top >= {}[0].bottom", boxes("#tree h2"), boxes("nav"));
    assert_eq!(browser.evaluate(&is_uncovered), true);
}

#[test]
fn the_server_refuses_other_hosts_other_files_and_endless_queries() {
    let project = lives("");
    let (_server, home) = serve(&project, "--timeout 3s");
    let place = home.trim_start_matches("http://").trim_end_matches('/');
    let start = |path: &str, host: &str| {
        let mut stream = std::net::TcpStream::connect(place).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        stream
    };
    let finish = |mut stream: std::net::TcpStream| {
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    let status = |path, host| finish(start(path, host))[9..12].to_owned();
    let endless = start(
        "/sql?query=WITH+RECURSIVE+n(i)+AS+(SELECT+1+UNION+ALL+SELECT+i+FROM+n)+SELECT+count(*)+FROM+n",
        place,
    );
    assert_eq!([status("/types", "localhost:8080"), status("/", place)], ["200", "200"]);
    for host in ["heap.example", "localhost.heap.example", "127.0.0.1.heap.example:1969"] {
        assert_eq!(status("/types", host), "403");
    }
    for path in ["/heap.db", "/lives.c", "/../lives.c", "/%2e%2e/lives.c"] {
        assert_eq!(status(path, place), "404");
    }
    for path in ["/types?min-size=big", "/types?colour=red", "/sql?query=DELETE+FROM+sites"] {
        assert_eq!(status(path, place), "400");
    }
    assert!(finish(endless).contains("this was stopped after 3s"));
    let port = place.rsplit(':').next().unwrap();
    project
        .heapcheck(&format!("serve heap.db --port {port}"))
        .exits(2)
        .says("choose another with --port");
}
