//! Shows a watch on the whole terminal: the lines that grow, and the stack and holder of one.

use std::io::{self, IsTerminal, Stderr};
use std::time::Duration;

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};
use ratatui::crossterm::{execute, terminal};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{self, Block, Borders, Paragraph, Table, TableState, Wrap};
use ratatui::{Frame, Terminal};

use super::plot;
use super::schema::Check;
use super::watching::{self, Row, plain};

const KEYS: &str = "↑↓ choose   Enter stack and holder (pauses the process for a scan)   q finish";

const OUTPUT_LINES: usize = 3;

/// A key that the table cannot answer by itself.
pub enum Key {
    Holder,
    Finish,
}

/// The terminal is as before once this is dropped.
pub struct LiveTable {
    terminal: Terminal<CrosstermBackend<Stderr>>,
    screen: Screen,
}

#[derive(Default)]
struct Screen {
    heading: Vec<String>,
    rows: Vec<Row>,
    chosen: TableState,
    shows_details: bool,
    output: Vec<String>,
}

impl LiveTable {
    pub fn is_possible() -> bool {
        io::stdin().is_terminal()
            && io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
            && terminal::size().is_ok_and(|(columns, rows)| columns > 0 && rows > 0)
    }

    pub fn open(heading: String) -> io::Result<Self> {
        let terminal = Terminal::new(CrosstermBackend::new(io::stderr()))?;
        let mut table =
            Self { terminal, screen: Screen { heading: vec![heading], ..Screen::default() } };
        terminal::enable_raw_mode()?;
        execute!(io::stderr(), terminal::EnterAlternateScreen)?;
        table.draw();
        Ok(table)
    }

    pub fn show(&mut self, check: &Check, time: Duration, rows: Vec<Row>, output: &str) {
        self.screen.update(check, time, rows, output);
        self.draw();
    }

    /// A terminal that has gone ends the watch by its signal.
    fn draw(&mut self) {
        let _ = self.terminal.draw(|frame| self.screen.draw(frame));
    }

    /// Acts on the keys that have been pressed.
    pub fn key(&mut self) -> Option<Key> {
        while event::poll(Duration::ZERO).ok()? {
            let asked = match event::read().ok()? {
                Event::Key(key) if key.kind == KeyEventKind::Press => {
                    self.screen.press(key.code, key.modifiers)
                }
                _ => None,
            };
            self.draw();
            if asked.is_some() {
                return asked;
            }
        }
        None
    }
}

impl Drop for LiveTable {
    fn drop(&mut self) {
        let _ = execute!(io::stderr(), terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

impl Screen {
    fn update(&mut self, check: &Check, time: Duration, rows: Vec<Row>, output: &str) {
        self.heading =
            vec![format!("Watching {} for {}", plain(&check.name), watching::elapsed(time))];
        for process in &check.processes {
            let resident = process.resident.as_ref().map_or(&[][..], |resident| &resident.series);
            let halved =
                |series: &[i64]| plot::bars(&Vec::from_iter(series.iter().copied().step_by(2)));
            self.heading.push(format!("{}: {}", plain(&process.name), watching::sizes(process)));
            self.heading.push(format!(
                "  live {}   resident {}",
                halved(&process.series),
                halved(resident)
            ));
        }
        // The choice follows its line when the order changes.
        let place = self.row().map(|row| &row.place);
        let index = rows.iter().position(|row| Some(&row.place) == place);
        self.chosen.select(index.or(Some(0)));
        self.rows = rows;
        self.output = output.lines().rev().take(OUTPUT_LINES).map(plain).collect();
        self.output.reverse();
    }

    fn row(&self) -> Option<&Row> {
        self.rows.get(self.chosen.selected()?)
    }

    fn press(&mut self, code: KeyCode, modifiers: KeyModifiers) -> Option<Key> {
        match code {
            KeyCode::Char('c') if modifiers.contains(KeyModifiers::CONTROL) => {
                return Some(Key::Finish);
            }
            KeyCode::Char('q') => return Some(Key::Finish),
            KeyCode::Up | KeyCode::Char('k') => self.chosen.select_previous(),
            KeyCode::Down | KeyCode::Char('j') => self.chosen.select_next(),
            KeyCode::Esc => self.shows_details = false,
            KeyCode::Enter => {
                let lacks_holder = self.row()?.holder.is_none();
                self.shows_details = lacks_holder || !self.shows_details;
                return lacks_holder.then_some(Key::Holder);
            }
            _ => {}
        }
        None
    }

    fn draw(&mut self, frame: &mut Frame) {
        let details = self.row().filter(|_| self.shows_details).map(details).unwrap_or_default();
        let pane = |lines: usize| Constraint::Length(if lines == 0 { 0 } else { lines as u16 + 1 });
        let [heading, table, detail, output, keys] = Layout::vertical([
            pane(self.heading.len()),
            Constraint::Min(6),
            Constraint::Max(if details.is_empty() { 0 } else { details.len() as u16 + 3 }),
            pane(self.output.len()),
            Constraint::Length(1),
        ])
        .areas(frame.area());
        let text = |lines: &[String]| {
            Paragraph::new(Vec::from_iter(lines.iter().cloned().map(Line::from)))
        };
        let titled = |title: &'static str| Block::new().borders(Borders::TOP).title(title);
        frame.render_widget(text(&self.heading), heading);
        if self.rows.is_empty() {
            frame.render_widget(Line::from("No line grows so far."), table);
        } else {
            frame.render_stateful_widget(
                table_of(&self.rows, table.width),
                table,
                &mut self.chosen,
            );
        }
        frame.render_widget(text(&details).wrap(Wrap { trim: false }).block(titled("")), detail);
        frame.render_widget(text(&self.output).block(titled("Its output ")), output);
        frame.render_widget(Line::from(KEYS).dim(), keys);
    }
}

fn details(row: &Row) -> Vec<String> {
    let holder = row.holder.as_deref().unwrap_or("not known yet; Enter finds out");
    let first = [format!("type: {}", row.types), format!("held by: {holder}")];
    first.into_iter().chain(row.stack.iter().map(|frame| format!("  {frame}"))).collect()
}

fn table_of(rows: &[Row], width: u16) -> Table<'_> {
    let plot_width = if width >= 120 { 16 } else { 8 };
    let place_width = rows
        .iter()
        .map(|row| row.place.chars().count())
        .max()
        .unwrap_or(0)
        .min(usize::from(width) / 3);
    let cells = rows.iter().map(|row| {
        let bars = row.plot.chars().step_by(32 / usize::from(plot_width));
        // The end of a path says most.
        let skipped = row.place.chars().count().saturating_sub(place_width);
        widgets::Row::new([
            Line::from(String::from_iter(row.place.chars().skip(skipped))),
            Line::from(&*row.rate).right_aligned(),
            Line::from(&*row.live).right_aligned(),
            Line::from(String::from_iter(bars)),
            Line::from(&*row.types),
        ])
    });
    let widths = [place_width as u16, 19, 10, plot_width].map(Constraint::Length);
    let names = [
        Line::from("Line"),
        Line::from("Grows by").right_aligned(),
        Line::from("Live").right_aligned(),
        Line::default(),
        Line::from("Type"),
    ];
    Table::new(cells, widths.into_iter().chain([Constraint::Fill(1)]))
        .header(widgets::Row::new(names).bold())
        .row_highlight_style(Style::new().reversed())
}
