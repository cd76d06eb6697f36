//! Command lines that work under `cargo bench`.

use clap::{Parser, ValueEnum};

/// Parses the command line, less the `--bench` that Cargo appends.
pub fn parse<T: Parser>() -> T {
    T::parse_from(std::env::args_os().filter(|argument| argument != "--bench"))
}

/// The choices that a filter names, or all of them if it names none.
pub fn chosen<T: ValueEnum + PartialEq>(filter: &[T]) -> Vec<T> {
    T::value_variants()
        .iter()
        .filter(|choice| filter.is_empty() || filter.contains(choice))
        .cloned()
        .collect()
}

/// A choice as the command line spells it.
pub fn label(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().expect("no choice is skipped").get_name().to_owned()
}
