tierfs(1)

# NAME

tierfs - run a job on a tierfs mount, and control one

# SYNOPSIS

*tierfs* [*-h*|*--help*] [*--version*] _COMMAND_ ...

# DESCRIPTION

_PATH_ is anything inside a mount. Left out, it is the current directory's mount, or else the only
one. Only the mount's owner and root may control it. Each command takes *--help*.

A _job_ is a folder with the new folders below it. A _savepoint_ is the state of a job at the end of
one of its saves, and is what a flush puts on disk. A save that has failed is _held back_: the disk
keeps the one before it. glossary.md has the other words.

In all output, a backslash in a name is doubled, and control characters and bytes that are not UTF-8
appear as \\xNN. commands.md lists the keys of *--json*.

# COMMANDS

*run* _DIR_ [*-o* _OPTIONS_] [*--no-hooks*] -- _COMMAND_...
	Mounts _DIR_ in place, runs _COMMAND_, flushes, and unmounts. It creates _DIR_ if it is missing,
	with its parents. See *RUNNING A JOB*.

*mark* [_PATH_] -- _COMMAND_...
	Runs _COMMAND_ as one save, of which a flush takes all or nothing. See *MARKING A SAVE*.

*status* [*--json*] [*--watch* [*--interval* _TIME_]] [*--prometheus*] [_PATH_]
	What was written, what reached the disk, what is at risk, and the next flush. For each job, it
	gives the last savepoint, the age of what is on disk, and what its flush waits for. wear.md
	describes the live view and the metrics.

*flush-now* [*--force*] [_PATH_]
	Returns 0 once all that was finished before the call is durable. It names what it left or held
	back. With --force it leaves only open saves, and removes before it adds. It waits for the mirror
	too, and fails if either disk does.

*unmount* _DIR_
	Flushes, waits for *on_flush*, unmounts, and waits for the daemon. It refuses if the flush fails, and says who holds a
	busy mount. A failing mirror is only a warning. If only the mirror took the saves, or a file is
	not safe under its name, it unmounts and exits with 1.

*set* [_PATH_] _OPTION_=_VALUE_...
	Changes flush, idle, ram, fsync, keep, history, latest, on_flush, budget or demote until the
	unmount, all or none, and prints them. config=_FILE_ replaces the rules, and sets those of these options that the file has; it
	names the other keys on stderr.

*upgrade* [_PATH_]
	Hands the live mount to the installed *mount.tierfs*, with its open files and all that is pending.
	If that cannot start, the old one goes on, and the command fails.

*explain* [*--json*] _PATH_
	Where a file is, how old its copy on disk is, its job, which rules match it, and when it will be
	flushed. _PATH_ need not exist.

*demote* _PATH_...
	Moves files or folders of a mount to the cold tier. It names each file that it left, and then
	exits with 1.

*promote* _PATH_...
	Moves them back, in the same way.

*versions* [*--json*] _PATH_
	Lists the earlier complete versions of a file, or of a folder's saves, mounted or not. _PATH_
	may have been removed.

*history* [*--json*] _PATH_
	Lists those by time, together with the job's earlier savepoints in RAM and any that is pinned.

*restore* [*--version* _N_ | *--back* _N_ | *--last-good*] _PATH_
	Brings back a version, by default the latest, or takes back a save that is held back; see
	recovery.md. With --back, the whole job becomes as it was _N_ saves ago, and with --last-good as
	it was before NaNs appeared; see history.md.

*pin* _PATH_
	Flushes a member of a series that *latest* would pass over, so that it stays.

*unpin* [_PATH_]
	Deletes the job's pinned savepoints, and so ends the warning about NaNs.

*snapshot* _PATH_ -- _COMMAND_...
	Runs _COMMAND_ with each {} replaced by a read-only view of the last savepoint of _PATH_, which
	stays still until it ends. No shell reads _COMMAND_.

*wear* [*--json*] [*--tbw* _SIZE_] [_PATH_]
	Lifetime writes and the drive's own count, mounted or not. Given the drive's rating, its years
	left. See wear.md.

*doctor* [_DIR_]
	Checks FUSE, the umount helper, the tmpfs, the cgroup's limit, swap, logout, io_uring and SMART.
	Then it mounts a new folder in _DIR_, saves, reads back, saves from each GPU, flushes, and
	compares the disk's copy. It names the Python in PATH, and tries its hooks and its tierfs package.
	If _DIR_ is mounted, it also checks that daemon's version, and makes the folder beside it.
	Each line says ok,
	absent, warning or FAILED, with the fix. Only FAILED makes it exit with 1.

# RUNNING A JOB

*tierfs run* can be started from inside _DIR_. It names what was held back, and prints nothing on
stdout. No shell reads _COMMAND_.

Logs
	With *> DIR/train.log* or *| tee DIR/train.log*, the log is opened before the mount, and is
	written straight to disk. Through the mount it is current whenever it is opened, and *tail -f*
	follows it, unless the mount is read-only. Do not rewrite it through the mount meanwhile: later
	lines would go to the file that was replaced.

TMPDIR
	_COMMAND_ gets a folder in _DIR_/.tierfs-tmp. It is in RAM, is never flushed, and is removed
	afterwards. A file renamed out of it is an ordinary save. If its path is longer than 60 bytes,
	TMPDIR names it through /proc, so that Unix sockets fit; that name ends with *tierfs run*. On a
	read-only mount, TMPDIR stays as it is.

Hooks
	In each Python process of _COMMAND_, the saves of PyTorch and its frameworks go straight into the
	RAM tier. For that, PYTHONPATH and TIERFS_HOOKS are set. At its end, *tierfs run* says how many
	saves went that way, and why any did not. *--no-hooks* turns this off. See hooks.md.

Signals
	HUP, INT, QUIT, TERM, USR1, USR2 and ALRM are passed on, unless the terminal has sent them to
	_COMMAND_ too. One that a program sends to the whole job reaches _COMMAND_ twice. If the daemon
	is signalled as well, as Slurm and systemd do, it serves until _COMMAND_ ends, so that a last
	save works. On the first four, it also flushes at once; if a child then outlives _COMMAND_, it
	flushes every second until that child ends, or a further signal comes.

A command that dies in a save
	When _COMMAND_ has ended, the saves on the mount whose writers died since it started are taken
	out, named, and put in _DIR_/.tierfs/held. So the same command resumes from the last whole save.
	A writer has died if a signal killed it with a file open, or if it left a mark unfinished. If
	KILL, SEGV, BUS, ABRT, ILL or FPE killed _COMMAND_ itself, a save that is evidently half done
	counts too. A script hides that signal, unless it starts the trainer with *exec*. If
	*tierfs run* is killed together with _COMMAND_, the daemon does all this, and says so in its log.
	A save that was held back before the start is only named; *tierfs restore* takes it back.

A directory that is mounted already
	It keeps its options. It is flushed and stays mounted, unless another *tierfs run* mounted it:
	then the last run to end unmounts it.

Children that outlive the command
	They get 2 s. After that, *tierfs run* flushes, names them and exits. The daemon flushes and
	unmounts once nothing holds the mount, as it does if *tierfs run* is killed. A child holds it by
	a descriptor that it inherits, by an open file, or by its working directory. If the daemon
	cannot see the holder, as with another user's process, it tries at doubling intervals of up to
	30 minutes.

A flush that fails
	The directory stays mounted, and the flush is retried, also after *tierfs run* has gone. Mend the
	cause, then *tierfs unmount*.

# MARKING A SAVE

tierfs takes a pause in a job's writing for the end of a save. *tierfs mark* is for a save with long
pauses in it, or one that can fail half-way: no savepoint is taken until _COMMAND_ has ended. If its
status is not 0, all that it changed is held back, and the disk keeps the save before. If
*tierfs mark* alone is killed, that covers the changes up to then, and _COMMAND_ goes on unmarked.
Marks nest and overlap, and fail together if they cover the same job. No shell reads _COMMAND_, and
signals are passed on as by *tierfs run*.

```
tierfs mark -- sh -c 'cp model.pt best/ && cp state.json best/'
tierfs mark runs/a -- ./ask-all-ranks-to-save
```

Without _PATH_
	It covers what _COMMAND_ and its descendants change, on every mount that the user may control.

With _PATH_
	It covers what any process changes in that folder and below it. A file stands for its folder, and
	a path that does not exist for the nearest folder above it that does. So create a new job's folder
	first, or the mark covers the jobs beside it too, and its failure holds back their saves.

_COMMAND_ runs even if nothing can be marked, and stderr says why: there is no such mount, or its
daemon is older, has died, has 128 lasting clients, or is in another network namespace. A daemon
that hangs delays the start and the end by 5 s each.

# EXIT STATUS

0; 1 for a failure; 2 for bad usage.

*tierfs run* gives _COMMAND_'s, or 128 plus the signal that ended it. It gives 125 if it cannot
mount, or if _COMMAND_ gave 0 and the flush or *on_flush* failed; 126 if _COMMAND_ cannot be run; 127 if it is not
found. So do *tierfs snapshot*, with 125 if there is no view, and *tierfs mark*, which never gives 125
itself.

# SEE ALSO

*mount.tierfs*(8), and the manual in share/doc/tierfs/docs, which has the pages named here.
