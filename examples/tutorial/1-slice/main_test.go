package main

func Example() {
	main()
	// Output:
	// a 120
	// b 300
}
