// Command bench measures Sluice and its peers and prints Markdown tables. It needs a Unix system, and no
// network or account.
//
//	go run .                                  every scenario, in about eight minutes
//	go run . -run '^speed'                    the speed targets, in about four minutes
//	go run . -quick                           one trial at a twentieth of the sizes: a check, not a measurement
//	go run . -run 'sqs/deep' -reps 9 -budget 5
//	go run . -run 'speed/deep' -side '^sluice$' -profile /tmp/prof
//	go run . -svg ../docs/performance.svg     also draw the headline results
//
// A scenario is a workload and the sides that process it. A trial runs one side in its own process, so that CPU
// time and peak memory are attributable to it, against a new emulator in another process. Trials run in rounds,
// until -reps rounds have run or another round would exceed the scenario's time budget. A trial that loses,
// duplicates or reorders a message fails, and so does the command. A missed target is only reported.
//
// To compare two versions of the library, build this program against the other version and pass the executable as
// -baseline. The build tag "baseline" omits the emulator, which the executable does not need:
//
//	cp go.mod /tmp/baseline.mod && cp go.sum /tmp/baseline.sum
//	go mod edit -replace github.com/sluice/sluice=OTHER_CHECKOUT /tmp/baseline.mod
//	go build -mod=mod -modfile /tmp/baseline.mod -tags baseline -o /tmp/baseline .
//	go run . -baseline /tmp/baseline -side '^(sluice|baseline)$'
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"regexp"
)

func main() {
	runChildRole()
	r := runner{scenarioPattern: regexp.MustCompile(""), sidePattern: regexp.MustCompile(""), output: os.Stdout, progress: os.Stderr}
	flag.TextVar(r.scenarioPattern, "run", r.scenarioPattern,
		"run the scenarios whose section/name matches `regexp`; the sections are speed, speed-local, resilience, sqs, send, variants and local")
	flag.TextVar(r.sidePattern, "side", r.sidePattern, "run the sides whose name matches `regexp`")
	flag.Float64Var(&r.sizeFactor, "scale", 1, "multiply every workload's size by `factor`")
	flag.IntVar(&r.maxRounds, "reps", 5, "the maximum `number` of trials of each side")
	flag.Float64Var(&r.budgetFactor, "budget", 1, "multiply every scenario's time budget by `factor`")
	flag.StringVar(&r.baselinePath, "baseline", "", "also run the Sluice side of `executable`, another build of this program")
	flag.StringVar(&r.profileDirectory, "profile", "", "write each side's CPU and heap profiles to `directory`")
	flag.StringVar(&r.chartPath, "svg", "", "draw the headline results to `file`")
	isQuick := flag.Bool("quick", false, "the same as -scale 0.05 -reps 1")
	flag.Parse()
	if *isQuick {
		r.sizeFactor, r.maxRounds = 0.05, 1
	}
	exitProcess(r.runSections(context.Background()))
}

func exitProcess(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
	os.Exit(0)
}
