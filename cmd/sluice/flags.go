package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/aws/aws-sdk-go-v2/config"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
)

var errUsage = errors.New("invalid command line")

func newUsageError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errUsage, fmt.Sprintf(format, args...))
}

// parseArguments sets flags from args, and returns the other arguments. Flags may follow them, up to a "--". If
// names is not empty, there must be one argument for each name. For --help it prints help and returns [flag.ErrHelp].
func (env *environment) parseArguments(flags *flag.FlagSet, args []string, help string, names ...string) ([]string, error) {
	flags.SetOutput(io.Discard)
	var positional []string
	for len(args) > 0 {
		if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
			env.printHelp(flags, help)
			return nil, err
		} else if err != nil {
			return nil, newUsageError("%v", err)
		}
		rest, count := flags.Args(), min(1, flags.NArg())
		if parsedCount := len(args) - len(rest); parsedCount > 0 && args[parsedCount-1] == "--" {
			count = len(rest)
		}
		positional, args = append(positional, rest[:count]...), rest[count:]
	}
	if len(names) > 0 && len(positional) != len(names) {
		return nil, newUsageError("expected %s, but got %q", strings.Join(names, " and "), positional)
	}
	return positional, nil
}

func (env *environment) printHelp(flags *flag.FlagSet, help string) {
	fmt.Fprintf(env.stdout, "%s\n\nFlags:\n", help)
	table := tabwriter.NewWriter(env.stdout, 0, 0, 2, ' ', 0)
	flags.VisitAll(func(f *flag.Flag) {
		valueName, description := flag.UnquoteUsage(f)
		fmt.Fprintf(table, "  --%s %s\t%s\n", f.Name, valueName, description)
	})
	_ = table.Flush()
}

// awsFlags override the standard AWS configuration. An empty field has no effect.
type awsFlags struct{ profile, region, endpointURL string }

// newAWSFlagSet returns the flags of a command that calls SQS, and the values that they share.
func newAWSFlagSet() (*flag.FlagSet, *awsFlags) {
	flags, values := new(flag.FlagSet), new(awsFlags)
	flags.StringVar(&values.profile, "profile", "", "use the AWS profile with this `NAME`")
	flags.StringVar(&values.region, "region", "", "use this AWS `REGION`")
	flags.StringVar(&values.endpointURL, "endpoint-url", "", "send requests to this `URL`, such as that of sluice serve")
	return flags, values
}

func addForceFlag(flags *flag.FlagSet, force *bool) {
	flags.BoolVar(force, "force", false, "receive even from a queue that has a redrive policy, or an unreadable one")
}

func newClient(ctx context.Context, values awsFlags) (*awssqs.Client, error) {
	awsConfig, err := config.LoadDefaultConfig(ctx, config.WithSharedConfigProfile(values.profile), config.WithRegion(values.region))
	if err != nil {
		return nil, fmt.Errorf("load the AWS configuration: %w", err)
	}
	return awssqs.NewFromConfig(awsConfig, func(o *awssqs.Options) {
		if values.endpointURL != "" {
			o.BaseEndpoint = &values.endpointURL
		}
	}), nil
}
