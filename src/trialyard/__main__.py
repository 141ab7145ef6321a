from trialyard.cli.main import main

main()
