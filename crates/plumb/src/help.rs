//! The list of commands in `plumb --help`.

use std::fmt::Write;

use clap::Command;

/// Each question, and the commands that answer it.
const GROUPS: [(&str, &str); 10] = [
    ("Where did the time go?", "profile record report annotate script export sql"),
    ("What is it doing now?", "procs top stack"),
    ("Did it get faster?", "stat diff callgrind"),
    ("What did it do?", "strace ltrace trace probe bpf lttng helgrind"),
    ("What happened last night?", "daemon collect store"),
    ("What did the kernel do?", "sched timechart lock kmem kwork ftrace"),
    ("What did the hardware do?", "mem c2c iostat kvm"),
    ("Why did the kernel crash?", "oops dmesg sysrq netconsole kallsyms"),
    ("What works on this machine?", "doctor list test bench version"),
    (
        "How do I move recordings, set plumb up, or keep my scripts?",
        "archive buildid-list buildid-cache inject evlist data config install-links completions man operf opreport opannotate",
    ),
];

pub fn with_groups(plumb: Command) -> Command {
    let styles = plumb.get_styles();
    let (heading, literal) = (styles.get_header(), styles.get_literal());
    let mut text = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (question, names) in GROUPS {
        let _ = writeln!(text, "\n{heading}{question}{heading:#}");
        // A build may lack some.
        for command in names.split(' ').filter_map(|name| plumb.find_subcommand(name)) {
            let (name, about) =
                (command.get_name(), command.get_about().cloned().unwrap_or_default());
            let _ = writeln!(text, "  {literal}{name:15}{literal:#}{about}");
        }
    }
    let _ = write!(text, "\n{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    plumb.help_template(text)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn each_command_is_in_one_group() {
        let plumb = crate::CommandLine::command();
        let mut all: Vec<_> = plumb.get_subcommands().map(|it| it.get_name()).collect();
        let mut grouped: Vec<_> = super::GROUPS.iter().flat_map(|(_, it)| it.split(' ')).collect();
        all.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(all, grouped);
    }
}
